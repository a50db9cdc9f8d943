"""A document read aloud into files: previewed, resumed, checked and repaired."""
