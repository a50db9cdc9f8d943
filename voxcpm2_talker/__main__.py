"""`python -m voxcpm2_talker`, for a machine on which nothing can be installed."""

from voxcpm2_talker.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
