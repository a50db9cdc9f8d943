"""Installing, replicating and stopping a server. Each file starts what it needs."""
