"""`serve` with little room of every kind, an API key, and a worker with planted faults."""
