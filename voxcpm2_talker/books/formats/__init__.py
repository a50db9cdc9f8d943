"""The files that a book is written to: audio, chapters and subtitles."""
