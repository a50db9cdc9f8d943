"""The flags of `vllm serve` that the embedded engine has too, with the same meaning."""

import os
from argparse import Namespace
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, DirectoryPath, Field, FilePath, Json, PositiveInt, ValidationError

from voxcpm2_talker.backends.flags import flag_of, given_vllm_flags
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine.device import UTILIZATION
from voxcpm2_talker.server.config import ANY, Cors, MediaPolicy, Settings


class EmbeddedFlags(BaseModel):
    revision: str | None = None
    download_dir: str | None = None
    dtype: Literal["auto", "bfloat16", "float32", "float", "float16", "half"] = "auto"
    quantization: str | None = None
    enforce_eager: bool = False
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] = UTILIZATION
    max_model_len: PositiveInt | None = None
    max_num_seqs: PositiveInt | None = None
    max_num_queued_reqs: PositiveInt = 1024
    served_model_name: Sequence[str] = ()
    allowed_media_domains: Sequence[str] = ()
    allowed_local_media_path: DirectoryPath | None = None
    allowed_origins: Json[Sequence[str]] = ()
    allowed_methods: Json[Sequence[str]] = ANY
    allowed_headers: Json[Sequence[str]] = ANY
    allow_credentials: bool = False
    root_path: str = ""
    uds: str | None = None
    ssl_certfile: FilePath | None = None
    ssl_keyfile: FilePath | None = None


def check_flags(args: Namespace) -> EmbeddedFlags:
    """Returns the flags with their types. A bad value or any other flag is refused by name."""
    given = given_vllm_flags(args)
    refused = [flag_of(name) for name in given if name not in EmbeddedFlags.model_fields]
    refused += [word.partition("=")[0] for word in args.other_flags]
    if args.replicas not in (None, 1):
        refused.append("--replicas")
    if args.metrics_port is not None:
        refused.append("--metrics-port")
    if refused:
        raise TalkerError(
            f"the embedded engine does not take {refused[0]}; "
            "vLLM's other flags need the [serve] extra and --engine vllm-omni"
        )
    try:
        return EmbeddedFlags(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise TalkerError(f"{flag_of(name)} {given[name]!r:.80}: {problem['msg']}") from None


def server_settings(settings: Settings, flags: EmbeddedFlags, model: str) -> Settings:
    """Returns `settings`, completed by the flags."""
    follows = os.environ.get("VLLM_MEDIA_URL_ALLOW_REDIRECTS") == "1"
    cors = flags.allowed_origins, flags.allowed_methods, flags.allowed_headers
    return settings.for_server(
        model_names=flags.served_model_name or [model],
        media=MediaPolicy(flags.allowed_media_domains, flags.allowed_local_media_path, follows),
        cors=Cors(*cors, flags.allow_credentials),
    )
