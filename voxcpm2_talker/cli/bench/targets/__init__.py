"""What a benchmark can measure: our talker in this process, a server, or the authors' package."""
