"""Plain text, Markdown, HTML and EPUB, as chapters of headings and paragraphs."""
