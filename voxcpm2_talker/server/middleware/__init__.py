"""The checks and limits that every connection passes before it reaches a route."""
