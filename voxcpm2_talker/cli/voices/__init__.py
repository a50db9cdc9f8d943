"""The `voxcpm2-talker voices` command."""
