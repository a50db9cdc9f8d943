"""`Request`: what a user asks for, checked the same way for HTTP, the command line and Python."""

import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, get_args

from voxcpm2_talker.audio.clips import Clip
from voxcpm2_talker.audio.limits import OUTPUT_RATES
from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.inputs.lexicon import Lexicon
from voxcpm2_talker.solver import (
    MAX_TIMESTEPS,
    MIN_TIMESTEPS,
    SOLVERS,
    SolverName,
    SolverSettings,
)

Mode = Literal["reference", "continuation", "ref_continuation"]
MAX_CFG_VALUE = 10
MIN_SPEED = 0.25
MAX_SPEED = 4
TEXT_TO_COME = "The text is yet to come."  # in a request whose session gets its text later
GLANCE = 64  # characters that mostly settle a question about a text of any length
MAX_TEXT_CHARACTERS = 2_000_000  # about 35 hours of English
# Letters and a symbol, by their category, that are drawn as nothing.
FILLERS = frozenset("\u115f\u1160\u2800\u3164\uffa0")
SPOKEN_PUNCTUATION = frozenset("#%&*/@\\§‰")


@dataclass(frozen=True)
class Caller:
    """Who a request comes from. The name is safe to log, and is never an API key."""

    name: str
    is_admin: bool = False  # manages the shared voices, and sees everyone's usage
    max_streams: int | None = None
    chars_per_minute: int | None = None


ANONYMOUS = Caller("anonymous", is_admin=True)  # in Python, and on a server without keys


class Options(TypedDict, total=False):
    """The keyword fields of `Request`, for the type checker."""

    ref_audio: Clip | None
    ref_text: str | None
    instructions: str | None
    mode: Mode | None
    seed: int | None
    max_new_tokens: int | None
    cfg_value: float
    inference_timesteps: int | None
    solver: SolverName | None
    cfg_interval: int | None
    voice: str | None
    lora: str | None
    segment_chars: int | None
    normalize: bool
    language: str | None
    markdown: bool
    lexicon: Mapping[str, str] | None
    speed: float
    sample_rate: int | None


@dataclass(frozen=True)
class Request:
    """A text to speak, and how. Raises `RequestError` for a value that cannot be honoured."""

    text: str
    _: KW_ONLY
    ref_audio: Clip | None = None
    ref_text: str | None = None
    instructions: str | None = None
    mode: Mode | None = None
    seed: int | None = None
    max_new_tokens: int | None = None
    cfg_value: float = 2.0
    # None leaves each of these three to the preset.
    inference_timesteps: int | None = None
    solver: SolverName | None = None
    cfg_interval: int | None = None
    voice: str | None = None
    lora: str | None = None
    segment_chars: int | None = None
    normalize: bool = False
    language: str | None = None
    markdown: bool = False
    lexicon: Mapping[str, str] | None = field(default=None, hash=False)
    speed: float = 1.0
    sample_rate: int | None = None  # None is the model's

    def __post_init__(self) -> None:
        for name in ("text", "ref_text", "instructions", "voice", "lora", "language"):
            check_text(name, getattr(self, name))
        if is_blank(self.text):
            raise RequestError("the input text is empty")
        if not has_speech(self.text):
            raise RequestError("the input text has nothing to speak, only punctuation")
        _check_solver(self)
        _check_output(self)
        if self.seed is not None:
            _check_number("seed", self.seed, Integral, -(2**63), 2**63 - 1)
        if self.max_new_tokens is not None:
            _check_number("max_new_tokens", self.max_new_tokens, Integral, 1, 2**63 - 1)
        if self.segment_chars is not None:
            _check_number("segment_chars", self.segment_chars, Integral, 0, MAX_TEXT_CHARACTERS)
        for name in ("normalize", "markdown"):
            value = getattr(self, name)
            if not isinstance(value, bool):
                raise RequestError(f"{name} must be true or false, not {value!r:.40}")
        if self.lexicon is not None and not isinstance(self.lexicon, Lexicon):
            object.__setattr__(self, "lexicon", Lexicon(self.lexicon))
        _check_mode(self)

    def solver_settings(self, preset: SolverSettings) -> SolverSettings:
        """Returns the request's own settings, with the preset's for those that it leaves open."""
        return SolverSettings(
            self.solver or preset.solver,
            int(self.inference_timesteps or preset.inference_timesteps),
            float(self.cfg_value),
            int(self.cfg_interval or preset.cfg_interval),
        )


def check_length(characters: int) -> None:
    if characters > MAX_TEXT_CHARACTERS:
        raise TooLongError(
            f"the input is too long: it has {characters} characters, "
            f"and the limit is {MAX_TEXT_CHARACTERS}"
        )


def is_blank(text: str | None) -> bool:
    """Whether the text has only white space, control characters and invisible ones."""
    return not _has_any(text or "", lambda character: not _is_invisible(character))


def has_speech(text: str) -> bool:
    """Whether the text has a character that is spoken, and not only punctuation or blanks."""
    return _has_any(text, _is_spoken)


def _has_any(text: str, test: Callable[[str], bool]) -> bool:
    return any(map(test, text[:GLANCE])) or any(map(test, set(text)))


def _is_invisible(character: str) -> bool:
    kind = unicodedata.category(character)
    return character.isspace() or character in FILLERS or kind in ("Cc", "Cf", "Mn", "Me")


def _is_spoken(character: str) -> bool:
    is_silent = _is_invisible(character) or unicodedata.category(character).startswith("P")
    return not is_silent or character in SPOKEN_PUNCTUATION


def mode_of(request: Request) -> Mode | None:
    """Returns the mode that the request names or implies, or None for plain speech.

    A continuation would read `instructions` aloud, so they rule it out.
    """
    if request.mode or request.ref_audio is None:
        return request.mode
    continues = not is_blank(request.ref_text) and is_blank(request.instructions)
    return "continuation" if continues else "reference"


def check_text(name: str, value: object) -> None:
    if value is None:
        return
    if not isinstance(value, str):
        raise RequestError(f"{name} must be a string, not {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"{name} is not valid Unicode at character {error.start}") from error


def _check_number(name: str, value: Any, kind: type, low: float, high: float) -> None:
    number: Any = value
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= number <= high:
        noun = "a whole number" if kind is Integral else "a number"
        raise RequestError(f"{name} must be {noun} from {low} to {high}, not {value!r:.40}")


def _check_solver(request: Request) -> None:
    _check_number("cfg_value", request.cfg_value, Real, 0, MAX_CFG_VALUE)
    if request.inference_timesteps is not None:
        steps = request.inference_timesteps
        _check_number("inference_timesteps", steps, Integral, MIN_TIMESTEPS, MAX_TIMESTEPS)
    if request.cfg_interval is not None:
        _check_number("cfg_interval", request.cfg_interval, Integral, 1, MAX_TIMESTEPS)
    if request.solver is not None and request.solver not in SOLVERS:
        raise RequestError(f"solver must be {' or '.join(SOLVERS)}, not {request.solver!r:.40}")


def _check_output(request: Request) -> None:
    _check_number("speed", request.speed, Real, MIN_SPEED, MAX_SPEED)
    rate = request.sample_rate
    if rate is not None and (not isinstance(rate, Integral) or rate not in OUTPUT_RATES):
        rates = ", ".join(map(str, OUTPUT_RATES))
        raise RequestError(f"sample_rate must be one of {rates}, not {rate!r:.40}")


def _check_mode(request: Request) -> None:
    mode = request.mode
    if mode is not None and mode not in get_args(Mode):
        raise RequestError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r:.40}")
    if request.ref_audio is None and request.voice is not None:
        return  # checked once the voice has given its clip and transcript
    if request.ref_audio is None and mode:
        raise RequestError(f"mode {mode} needs ref_audio")
    if request.ref_audio is None and not is_blank(request.ref_text):
        raise RequestError("ref_text is a clip's transcript, and needs ref_audio")
    if mode in ("continuation", "ref_continuation"):
        if is_blank(request.ref_text):
            raise RequestError(f"mode {mode} needs ref_text, the clip's transcript")
        if not is_blank(request.instructions):
            raise RequestError(f"mode {mode} would read instructions aloud; use mode reference")
