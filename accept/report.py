"""The report in Markdown, and the whole log beside it."""

from collections.abc import Iterator
from pathlib import Path

from accept.machine import Machine
from accept.parts import BENCH_FILES, max_streams
from accept.run import Outcome

LINES = 80  # of a part's raw output; the log has the rest
GOOD = ("passed", "skipped")
NO_GPU = (
    "**There is no GPU, so nothing here ran on CUDA.** Triton's kernels run in its interpreter, "
    "the tests of graphs skip, and the rest runs on the CPU."
)


class Report:
    def __init__(self, folder: Path, machine: Machine, model: str | None, names: list[str]) -> None:
        self.path = folder / "report.md"
        self._log = folder / "log.txt"
        self._machine = machine
        self._model = model
        self._names = names
        self._outcomes: dict[str, Outcome] = {}
        for name in BENCH_FILES.values():  # an earlier run's files must not pass for this one's
            (folder / name).unlink(missing_ok=True)
        self._write()

    def add(self, outcome: Outcome) -> None:
        self._outcomes[outcome.part.name] = outcome
        self._write()

    @property
    def passed(self) -> bool:
        return not self._faults()

    def text(self) -> str:
        head = ["# voxcpm2-talker acceptance", self._verdict(), *self._notes(), self._table()]
        return _anonymous("\n\n".join([*head, *map(_section, self._outcomes.values())]) + "\n")

    def _write(self) -> None:
        self.path.write_text(self.text(), "utf-8")
        logs = (f"== {name}\n{o.printed}\n{o.logged}\n" for name, o in self._outcomes.items())
        self._log.write_text(_anonymous("\n".join(logs)), "utf-8")

    def _status(self, name: str) -> str:
        return self._outcomes[name].status if name in self._outcomes else "NOT RUN"

    def _faults(self) -> list[str]:
        # On a GPU, a test that skips has not seen it.
        good = ("passed",) if self._machine.gpu else GOOD
        found = [
            f"{name} {s.lower()}" for name in self._names if (s := self._status(name)) not in good
        ]
        return [*found, *(["torch does not work"] if self._machine.fault else [])]

    def _verdict(self) -> str:
        if faults := self._faults():
            return f"Verdict: not accepted: {', '.join(faults)}."
        return f"Verdict: all that ran has passed, on {self._machine.gpu or 'the CPU alone'}."

    def _notes(self) -> Iterator[str]:
        machine = self._machine
        if machine.fault:
            yield f"torch could not look for a GPU: {machine.fault}"
        yield f"The GPU is {machine.gpu}." if machine.gpu else NO_GPU
        if "bench" in self._names:
            yield f"`bench` goes up to {max_streams(machine)} streams on this machine."
        if not self._model:
            yield "No `MODEL` was given, so neither parity nor Whisper's transcripts are checked."

    def _table(self) -> str:
        seconds = {name: f"{outcome.seconds:.0f}" for name, outcome in self._outcomes.items()}
        rows = (f"| {n} | {self._status(n)} | {seconds.get(n, '')} |" for n in self._names)
        return "\n".join(["| Part | Result | Seconds |", "| --- | --- | --- |", *rows])


def _section(outcome: Outcome) -> str:
    body = _without_title(outcome.printed) if outcome.part.is_markdown else _fenced(outcome.printed)
    log = "" if outcome.status in GOOD else _fenced(outcome.logged)
    return "\n\n".join(filter(None, [f"## {outcome.part.name}: {outcome.status}", body, log]))


def _without_title(text: str) -> str:
    return text.partition("\n")[2].strip() if text.startswith("# ") else text


def _fenced(text: str) -> str:
    lines = text.splitlines()
    cut = ["... (log.txt has all of it)"] if len(lines) > LINES else []
    return "\n".join(["````", *cut, *lines[-LINES:], "````"]) if text else ""


def _anonymous(text: str) -> str:
    """Hides the home folder's path, since reports get shared."""
    return text.replace(f"{Path.home()}/", "~/")
