"""`voxcpm2-talker keys`: manages the key file of `serve --keys`."""
