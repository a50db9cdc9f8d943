"""The text front end: reads documents and tags, cuts segments and spells out numbers."""
