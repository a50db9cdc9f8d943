"""Prepares an uploaded recording, for as long as its client waits."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from voxcpm2_talker.audio.limits import MAX_SECONDS
from voxcpm2_talker.audio.opening import errors_about
from voxcpm2_talker.errors import CheckpointError
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.preparation.job import Prepared, prepare
from voxcpm2_talker.server.preparation.pool import prepare_in_child
from voxcpm2_talker.server.protocols.openai.uploads import Upload
from voxcpm2_talker.synthesis.recognition.transcriber import whisper_model
from voxcpm2_talker.synthesis.synthesizer import Synthesizer
from voxcpm2_talker.voices.recordings.clip import read_clip_seconds
from voxcpm2_talker.voices.recordings.recording import RecordingTooLongError

logger = logging.getLogger(__name__)

MAX_SHORT_BYTES = 16 << 20


async def prepare_upload(
    synthesizer: Synthesizer, upload: Upload, receive: Receive
) -> Prepared | None:
    """Returns the upload's clip, if it has a recording.

    A short one costs as little as a request's `ref_audio`, and is prepared on the same threads.
    """
    if upload.file is None:
        return None
    clip_seconds = await asyncio.to_thread(read_clip_seconds, synthesizer.prompts.folder)
    job = upload.job(clip_seconds, whisper_model())
    is_small = int(upload.header["file_size"]) <= MAX_SHORT_BYTES
    try:
        with errors_about("audio_sample"):
            if is_small and not (job.denoise or job.whisper):
                work = partial(prepare, upload.file, job, MAX_SECONDS)
                with suppress(RecordingTooLongError):
                    return await synthesizer.decoding(work)
            in_child = prepare_in_child(upload.file, job, synthesizer.admission)
            return await _while_connected(in_child, receive)
    except CheckpointError as error:
        logger.error("A recording cannot be transcribed: %s", error)
        raise ApiError(500, "The server cannot load Whisper; upload without transcribe") from error
    except OSError as error:
        logger.error("A recording cannot be prepared: %s", error)
        raise ApiError(
            500, f"Failed to prepare the recording: {error.strerror or error}"
        ) from error


async def _while_connected(in_child: Coroutine[Any, Any, Prepared], receive: Receive) -> Prepared:
    work = asyncio.create_task(in_child)
    departure = asyncio.create_task(_departure(receive))
    try:
        await asyncio.wait([work, departure], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ClientDisconnect
        return work.result()
    finally:
        work.cancel()
        departure.cancel()


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
