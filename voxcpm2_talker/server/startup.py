"""Builds a server's `Synthesizer` around either engine, and opens its Wyoming port."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial

from voxcpm2_talker.audio.watermark.marker import Watermarker
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.machine.cores import usable_cores
from voxcpm2_talker.scheduling.admission import Admission
from voxcpm2_talker.scheduling.capacity import Capacity
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.server.config import Settings
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.synthesis.client import EngineClient
from voxcpm2_talker.synthesis.fingerprint import ModelFingerprint
from voxcpm2_talker.synthesis.loras.catalogue import LoraDir
from voxcpm2_talker.synthesis.loras.folder import LoraFolder
from voxcpm2_talker.synthesis.loras.slots import LoraSlots
from voxcpm2_talker.synthesis.segment_queue import AHEAD
from voxcpm2_talker.synthesis.synthesizer import Synthesizer
from voxcpm2_talker.voices import Voices

logger = logging.getLogger(__name__)

CORES_A_MARKER = 4  # the others stay free for the engine and the event loop


def served_synthesizer(
    client: EngineClient,
    prompts: PromptBuilder,
    voices: Voices,
    model: ModelFingerprint,
    batch_slots: int,
    admission: Admission,
    settings: Settings,
) -> Synthesizer:
    """Returns a server's synthesizer. One text takes at most a quarter of the `batch_slots`."""
    for name in voices.configured.keys() & voices.saved().keys():
        logger.warning("The uploaded voice %r hides the one configured under that name", name)
    ahead = max(1, min(AHEAD, batch_slots // 4))
    lora_dir = None
    if settings.lora_dir:
        folder = LoraFolder(settings.lora_dir, prompts.config, settings.max_lora_rank)
        lora_dir = LoraDir(folder, LoraSlots(client, settings.max_loras))
    markers = max(1, usable_cores() // CORES_A_MARKER)
    watermarker = Watermarker(markers) if settings.watermark else None
    return Synthesizer(
        client,
        prompts,
        voices,
        model,
        ahead=ahead,
        admission=admission,
        watermarker=watermarker,
        lora_dir=lora_dir,
    )


def served_admission(
    settings: Settings, limit: int | None, capacity: Callable[[], Capacity | None]
) -> Admission:
    """Returns the admission for `limit` generations, and as many streams as can play."""
    return Admission(limit, partial(_has_room, settings.max_live_streams, capacity))


async def start_wyoming(service: Service) -> asyncio.Server | None:
    """Opens Wyoming's port if the operator has asked for it. Raises `TalkerError`."""
    if service.settings.wyoming_port is None:
        return None
    from voxcpm2_talker.server.protocols.wyoming.listener import WyomingListener

    return await WyomingListener(service).start()


def _has_room(
    max_streams: int | None,
    capacity: Callable[[], Capacity | None],
    present: Sequence[LiveStream],
    newcomer: LiveStream,
) -> bool:
    """Returns whether a new stream fits, by the operator's limit or else the measured one."""
    if max_streams is not None:
        return len(present) < max_streams
    measured = capacity() if present else None
    return measured is None or measured.has_room(present, newcomer)
