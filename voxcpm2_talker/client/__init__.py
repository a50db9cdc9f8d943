"""The client of our own server, which `bench`, `voices` and books use."""
