"""The targets of a benchmark: our talker in this process, a server, or the authors' package."""
