"""The program of a child process that prepares one recording.

Its standard input is the recording's file, and its argument is the descriptor of a file that holds
the pickled `Job`. It writes the pickled result, or the error, to its standard output.
"""

import os
import pickle
import sys

from voxcpm2_talker.errors import CheckpointError, RequestError
from voxcpm2_talker.server.preparation.job import Prepared, prepare


def main() -> None:
    results = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # for any library that prints
    with os.fdopen(int(sys.argv[1]), "rb") as file:
        job = pickle.load(file)
    result: Prepared | Exception
    with os.fdopen(sys.stdin.fileno(), "rb", closefd=False) as recording, results:
        try:
            result = prepare(recording, job)
        except RequestError as error:
            result = RequestError(str(error))
        except CheckpointError as error:
            result = error
        pickle.dump(result, results)


if __name__ == "__main__":
    main()
