"""The plain data that an engine, the request state and the graphs exchange in one step."""
