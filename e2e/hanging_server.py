"""The command, with a talker whose first step never returns."""

import sys
import threading

from voxcpm2_talker.cli import main
from voxcpm2_talker.engine.loop import Loop

if __name__ == "__main__":
    Loop._step = lambda self: threading.Event().wait()
    sys.exit(main())
