"""Reads the checkpoint's config for vLLM, which cannot: it has no `model_type`."""

from typing import Any

from transformers import PretrainedConfig
from vllm.transformers_utils.config import register_config_parser
from vllm.transformers_utils.config_parser_base import ConfigParserBase
from vllm_omni.transformers_utils.configs.voxcpm2 import VoxCPM2Config

from voxcpm2_talker.backends.vllm_omni.names import ARCHITECTURE, STAGE
from voxcpm2_talker.machine.cores import spin_briefly
from voxcpm2_talker.model.config import DTYPES


@register_config_parser(STAGE)
class TalkerConfigParser(ConfigParserBase):
    def parse(
        self,
        model: Any,
        trust_remote_code: bool,
        revision: str | None = None,
        code_revision: str | None = None,
        **kwargs: Any,
    ) -> tuple[dict[str, Any], PretrainedConfig]:
        spin_briefly()  # for the engine processes, which inherit the environment
        raw, _ = PretrainedConfig.get_config_dict(
            model, revision=revision, token=kwargs.get("token")
        )
        config = VoxCPM2Config.from_dict(raw | {"architectures": [ARCHITECTURE]})
        # As a string, `--dtype auto` would not see it, and would take the platform's favourite.
        config.dtype = DTYPES.get(str(config.dtype), config.dtype)
        return raw, config
