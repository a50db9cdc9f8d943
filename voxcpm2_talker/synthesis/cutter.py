"""Cuts a passage into segments off the event loop, without holding up other requests."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from voxcpm2_talker.text.pacing import paced
from voxcpm2_talker.text.prepared import PreparedText
from voxcpm2_talker.text.preparer import TextPreparer
from voxcpm2_talker.text.tags import Pause

MAX_SHORT_CHARACTERS = 4000  # which take milliseconds at most


async def cut_passage(preparer: TextPreparer, passage: str) -> list[PreparedText | Pause]:
    """Awaits `preparer.prepare`. Cancelling this also stops the work.

    A long passage may take seconds, so it gets a thread of its own. In the shared pool, a few
    of them would keep every other request from building its prompt.
    """
    if len(passage) <= MAX_SHORT_CHARACTERS:
        return await asyncio.to_thread(preparer.prepare, passage)
    stop = threading.Event()

    def prepare() -> list[PreparedText | Pause]:
        with paced(stop):
            return preparer.prepare(passage)

    thread = ThreadPoolExecutor(1, "voxcpm2-cutter")
    try:
        return await asyncio.wrap_future(thread.submit(prepare))
    finally:
        stop.set()
        thread.shutdown(wait=False)
