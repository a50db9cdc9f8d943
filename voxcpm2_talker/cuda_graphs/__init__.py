"""The decode step on fixed buffers, captured once and replayed. It keeps nothing of a request."""
