"""`serve demo`, as the README runs it."""
