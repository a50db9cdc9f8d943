"""The entry points. Imports stay inside the functions, which run while vLLM is still importing."""

import logging
import os
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points

from voxcpm2_talker.backends.vllm_omni.compat import fits
from voxcpm2_talker.backends.vllm_omni.config.deploy_file import PACKAGED
from voxcpm2_talker.backends.vllm_omni.import_hook import after_import
from voxcpm2_talker.backends.vllm_omni.names import ARCHITECTURE, STAGE
from voxcpm2_talker.environment import is_under_serve
from voxcpm2_talker.machine import gc_freeze


def register() -> None:
    """Puts our scheduler, worker and adapter in the place of vllm-omni's for VoxCPM2."""
    if not fits():
        return
    from vllm import ModelRegistry
    from vllm.renderers.registry import RENDERER_REGISTRY
    from vllm.tokenizers import TokenizerRegistry
    from vllm_omni.model_executor.models import OmniModelRegistry

    from voxcpm2_talker.backends.vllm_omni.config import parser, quantization  # noqa: F401
    from voxcpm2_talker.backends.vllm_omni.config.architecture import VoxCPM2Talker
    from voxcpm2_talker.backends.vllm_omni.frontend import adapter  # noqa: F401  (register)

    for registry in (ModelRegistry, OmniModelRegistry):
        registry.register_model(ARCHITECTURE, VoxCPM2Talker)
    TokenizerRegistry.register(
        STAGE, "voxcpm2_talker.backends.vllm_omni.config.tokenizer", "PlainTokenizer"
    )
    RENDERER_REGISTRY.register(
        STAGE, "voxcpm2_talker.backends.vllm_omni.config.tokenizer", "NoChatRenderer"
    )
    _register_pipeline()
    # Our lines then have the format and the level that the operator gave vLLM's.
    logging.getLogger("voxcpm2_talker").parent = logging.getLogger("vllm")
    if is_under_serve():
        gc_freeze.freeze_imports()


@cache
def _register_pipeline() -> None:
    from vllm_omni.config.pipeline_registry import register_pipeline
    from vllm_omni.model_executor.models.voxcpm2.pipeline import VOXCPM2_PIPELINE as stock

    from voxcpm2_talker.backends.vllm_omni.config.batch_size import register_resolver

    register_resolver()
    stage = replace(
        stock.stages[0],
        model_stage=STAGE,
        scheduler_cls="voxcpm2_talker.backends.vllm_omni.engine.scheduler.TalkerScheduler",
        prompt_transform_func="voxcpm2_talker.backends.vllm_omni.engine.offline.prepare",
    )
    pipeline = replace(
        stock,
        model_arch=ARCHITECTURE,
        stages=(stage,),
        default_deploy_config_name=str(PACKAGED),
    )
    register_pipeline(pipeline)


def vllm_platform() -> str | None:
    """Returns our CPU platform's class name for vLLM, or None if another platform answers."""
    if is_under_serve():  # this is the first of our code that an engine's process runs
        gc_freeze.collect_rarely()
    return (
        "voxcpm2_talker.backends.vllm_omni.platforms.cpu_platform.HostPlatform"
        if _needs_platform()
        else None
    )


def omni_platform() -> str | None:
    """Returns the same for vllm-omni, and arranges for our pipeline to be registered."""
    if fits():
        _register_before_omni_starts()
    return (
        "voxcpm2_talker.backends.vllm_omni.platforms.cpu_omni_platform.HostOmniPlatform"
        if _needs_platform()
        else None
    )


@cache
def _register_before_omni_starts() -> None:
    """Registers our pipeline as soon as vllm-omni's registry is imported.

    `Omni(...)` picks its pipeline before it loads plugins, and would start the stock talker.

    Of our entry points only the platforms' run sooner, on every device. That is in the middle of
    `import vllm_omni`, where the registry cannot be imported yet.
    """
    from vllm import envs

    if envs.VLLM_PLUGINS is None or STAGE in envs.VLLM_PLUGINS:
        after_import("vllm_omni.config.pipeline_registry", _register_pipeline)


def _needs_platform() -> bool:
    """Returns whether no other platform answers. Ours would outrank CUDA, or clash with a plugin's.

    vLLM's probe asks NVML, which sees a GPU even where the operator has hidden them all.
    """
    if not fits():
        return False
    from vllm.platforms import builtin_platform_plugins

    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "any").strip() in ("", "-1")
    own = [
        probe for name, probe in builtin_platform_plugins.items() if name != "cuda" or not is_hidden
    ]
    plugins = entry_points(group="vllm.platform_plugins")
    others = [plugin.load() for plugin in plugins if plugin.module != __name__]
    return not any(probe() for probe in (*own, *others))
