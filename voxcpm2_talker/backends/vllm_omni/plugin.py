"""The entry points. Imports stay inside the functions, which run while vLLM is still importing."""

import logging
import os
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points

from voxcpm2_talker.backends.flags import process_flags
from voxcpm2_talker.backends.vllm_omni.compat import fits
from voxcpm2_talker.backends.vllm_omni.config.deploy_file import PACKAGED
from voxcpm2_talker.backends.vllm_omni.import_hook import after_import
from voxcpm2_talker.backends.vllm_omni.names import ARCHITECTURE, GATEWAY, STAGE
from voxcpm2_talker.environment import is_under_serve
from voxcpm2_talker.machine import gc_freeze

# These would reach the worker without a speech prompt, or call a method that it lacks.
CLOSED_ROUTES = (
    "/invocations",
    "/v1/completions",
    "/v1/chat/completions",
    "/v1/chat/completions/batch",
    "/v1/responses",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/generative_scoring",
    "/v1/audio/generate",
    "/v1/images/generations",
    "/v1/images/edits",
    "/v1/videos",
    "/v1/videos/sync",
    "/v1/realtime/sessions",
    "/v1/omni/sleep",
    "/v1/omni/wakeup",
    "/scale_elastic_ep",
)
# vLLM asks for no API key here. The gateway does, and without it a server with a key closes them.
KEYLESS_ROUTES = ("/tokenize", "/detokenize")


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
    _register_pipeline(closed_routes())
    # Our lines then have the format and the level that the operator gave vLLM's.
    logging.getLogger("voxcpm2_talker").parent = logging.getLogger("vllm")
    if is_under_serve():
        gc_freeze.freeze_imports()


@cache
def _register_pipeline(closed: tuple[str, ...]) -> None:
    from vllm_omni.config.endpoint_policy import EndpointRestriction, RouteTarget
    from vllm_omni.config.pipeline_registry import register_pipeline
    from vllm_omni.model_executor.models.voxcpm2.pipeline import VOXCPM2_PIPELINE as stock

    from voxcpm2_talker.backends.vllm_omni.config.batch_size import register_resolver

    register_resolver()
    reason = "VoxCPM2 does not serve this route; use /v1/audio/speech"
    targets = [RouteTarget(path, frozenset({"POST"})) for path in closed]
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
        endpoint_restrictions=tuple(EndpointRestriction(target, reason) for target in targets),
    )
    register_pipeline(pipeline)


def closed_routes() -> tuple[str, ...]:
    """Returns the routes to refuse. Plugins load before vLLM has parsed its flags."""
    given = process_flags()
    may_have_key = os.environ.get("VLLM_API_KEY") or given.api_key or given.config
    has_gateway = GATEWAY in given.vllm_flags
    return CLOSED_ROUTES + (KEYLESS_ROUTES if may_have_key and not has_gateway else ())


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
        registry = "vllm_omni.config.pipeline_registry"
        after_import(registry, lambda: _register_pipeline(closed_routes()))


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
