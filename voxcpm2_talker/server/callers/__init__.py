"""Who may call a server, and how much: the key file, the keys in force, and the limits."""
