"""A key file, which a test changes with the `keys` command."""

import io
from contextlib import redirect_stdout

from voxcpm2_talker.cli import main


class KeyCommands:
    def __init__(self, path):
        self.path = path

    def run(self, *arguments, status=0):
        """Returns the command's standard output."""
        with redirect_stdout(io.StringIO()) as output:
            assert main(["keys", *arguments, "--file", str(self.path)]) == status
        return output.getvalue()

    def add(self, name, *options):
        return self.run("add", name, *options).removesuffix("\n")

    def replace(self, content):
        """Writes the file so that no reader sees a part of it."""
        draft = self.path.with_suffix(".draft")
        draft.write_bytes(content)
        draft.replace(self.path)
