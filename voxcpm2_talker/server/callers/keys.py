"""The keys that a server accepts, from `--api-key` and from a key file that it follows."""

import logging
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.request import ANONYMOUS, Caller
from voxcpm2_talker.server.callers import key_file
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.config import Settings
from voxcpm2_talker.server.errors import ApiError

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0


class _Callers(NamedTuple):
    by_hash: dict[str, Caller]
    by_name: dict[str, Caller]


class Keys:
    """Finds the caller of a key. Raises `TalkerError` at the start if the key file is unusable.

    Keys are looked up by their hash, so the time that it takes tells nothing about a valid key.
    """

    def __init__(self, settings: Settings) -> None:
        self.are_required = bool(settings.api_keys or settings.key_file)
        self._api_keys = settings.api_keys
        self._data: bytes | None = None  # of the file, when it was last read
        self._fault: str | None = None
        self._callers = self._with_api_keys([])  # replaced whole, so that readers need no lock
        if settings.key_file:
            self._load(settings.key_file)
            arguments = weakref.ref(self), settings.key_file
            threading.Thread(None, _follow, "voxcpm2-keys", arguments, daemon=True).start()

    def authenticate(self, call: Call, offered: Sequence[str]) -> bool:
        """Gives a call the caller of its first valid key. Returns whether it may go on."""
        for key_hash in map(key_file.hash_of, offered):
            if caller := self._callers.by_hash.get(key_hash):
                call.caller = caller
                call.key_hash = key_hash
                return True
        return not self.are_required

    def named(self, name: str | None) -> Caller | None:
        return self._callers.by_name.get(name or "") if self.are_required else ANONYMOUS

    def recheck(self, call: Call) -> ApiError | None:
        """Gives a call its caller's present role and limits. Returns an error if its key is gone.

        A call that came with no key, as Wyoming's do, lasts as long as its caller's name.
        """
        key_hash = call.key_hash
        caller = self._callers.by_hash.get(key_hash) if key_hash else self.named(call.caller.name)
        if caller is None or caller.name != call.caller.name:
            return ApiError(401, "this call's API key has been removed")
        call.caller = caller
        return None

    def reload(self, path: Path) -> None:
        """Applies the file if it has changed. A fault is logged once, and changes nothing."""
        try:
            self._load(path)
        except TalkerError as error:
            self._data = None
            if str(error) != self._fault:
                self._fault = str(error)
                logger.error("The last good keys stay in force, since %s", error)

    def _load(self, path: Path) -> None:
        data = key_file.read_bytes(path)  # times and inodes can miss a change; bytes cannot
        if data != self._data:
            stored = key_file.parse(data, path).callers
            self._callers = self._with_api_keys(stored)
            self._data = data
            self._fault = None
            logger.info("The key file %s has %d callers", path, len(stored))

    def _with_api_keys(self, stored: list[key_file.StoredCaller]) -> _Callers:
        callers = _Callers({}, {})
        for each in stored:
            caller = Caller(each.name, each.admin, each.max_streams, each.chars_per_minute)
            callers.by_name[each.name] = caller
            callers.by_hash.update({key.sha256: caller for key in each.keys})
        for number, key in enumerate(self._api_keys, 1):
            caller = Caller(f"key-{number}", is_admin=True)
            callers.by_name[caller.name] = caller
            callers.by_hash.setdefault(key_file.hash_of(key), caller)
        return callers


def _follow(reference: weakref.ref[Keys], path: Path) -> None:
    """Polls the file while the keys are in use. On a thread, a slow disk delays no request."""
    while True:
        time.sleep(POLL_SECONDS)
        keys = reference()
        if keys is None:
            return
        keys.reload(path)
        del keys
