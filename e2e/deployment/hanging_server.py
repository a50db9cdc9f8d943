"""The command, with a talker whose first step never returns."""

import sys
import threading

from voxcpm2_talker.backends.embedded.loop import Loop
from voxcpm2_talker.cli import main

if __name__ == "__main__":
    Loop._step = lambda self: threading.Event().wait()
    sys.exit(main())
