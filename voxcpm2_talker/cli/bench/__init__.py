"""The `voxcpm2-talker bench` command. Only `--plot` needs more packages than the engine does."""
