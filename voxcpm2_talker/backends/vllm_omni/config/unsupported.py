"""vLLM settings that the talker cannot honour. Each is refused at start-up, with its remedy."""

import logging
from typing import TYPE_CHECKING, Any

from vllm.utils.import_utils import resolve_obj_by_qualname

from voxcpm2_talker.backends.vllm_omni import compat
from voxcpm2_talker.backends.vllm_omni.config.deploy_file import PACKAGED
from voxcpm2_talker.presets import QUANTIZATIONS

if TYPE_CHECKING:
    from vllm.config import VllmConfig

logger = logging.getLogger(__name__)

WORKER = "voxcpm2_talker.backends.vllm_omni.engine.worker.TalkerWorker"
WRONG_WORKER = (
    "the deploy file does not name voxcpm2-talker's worker; "
    f"start it with the line `base_config: {PACKAGED}`, "
    "and remove any line `async_scheduling: true`"
)


def check_settings(config: "VllmConfig") -> None:
    worker = resolve_obj_by_qualname(config.parallel_config.worker_cls)
    refusals = {
        WRONG_WORKER: not issubclass(worker, resolve_obj_by_qualname(WORKER)),
        "set async_scheduling: false, or a preempted request loses a patch": (
            config.scheduler_config.async_scheduling
        ),
        "the talker runs on one device; remove tensor and pipeline parallelism": (
            config.parallel_config.world_size > 1
        ),
        "remove model_runner: v2": getattr(config.model_config, "use_v2_model_runner", False),
        "--quantization can only be int8 or int4": (
            config.model_config.quantization not in (None, *QUANTIZATIONS)
        ),
        "remove --kv-cache-dtype": config.cache_config.cache_dtype != "auto",
        "remove --enable-lora, and use --lora NAME=DIR": config.lora_config,
        "remove --speculative-config": config.speculative_config,
        "remove --weight-transfer-config, and restart to change weights": (
            config.weight_transfer_config
        ),
        "replace startup_lora_path with --lora NAME=DIR, and name it in requests": (
            _stock_options(config).get("startup_lora_path")
        ),
        **compat.newer_refusals(config),
    }
    if remedies := [remedy for remedy, applies in refusals.items() if applies]:
        raise ValueError(f"voxcpm2-talker cannot serve with these settings: {'; '.join(remedies)}")


def log_unused_settings(config: "VllmConfig") -> None:
    if names := ", ".join(_stock_options(config)):
        logger.warning("voxcpm2_runtime_config tunes vllm-omni's talker; unused here: %s", names)


def _stock_options(config: "VllmConfig") -> dict[str, Any]:
    return getattr(config.model_config.hf_config, "voxcpm2_runtime_config", None) or {}
