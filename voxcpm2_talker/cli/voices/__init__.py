"""`voxcpm2-talker voices`."""
