"""The program that cuts one huge passage for a server. Pickles come and go on its pipes."""

import os
import pickle
import sys

from voxcpm2_talker.errors import TalkerError

NICENESS = 19  # the engine's threads come first


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not end up in the answer
    os.nice(NICENESS)
    script, passage = pickle.load(sys.stdin.buffer)
    try:
        outcome = script.prepare(passage)
    except TalkerError as error:
        outcome = error
    with answers:
        pickle.dump((script, outcome), answers)


if __name__ == "__main__":
    main()
