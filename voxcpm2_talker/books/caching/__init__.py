"""Keeps a book's generations between runs: their names, their folder and its manifest."""
