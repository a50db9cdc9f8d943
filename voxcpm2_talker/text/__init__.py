"""Reading a text's tags, cutting it, and spelling its numbers out."""
