"""The `voxcpm2-talker doctor` command, which checks the user's own machine and weights."""
