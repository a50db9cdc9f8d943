"""State that lives as long as a request. Nothing here knows about graphs or their buffers."""
