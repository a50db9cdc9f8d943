"""Reads plain text, Markdown, HTML and EPUB as chapters of headings and paragraphs."""
