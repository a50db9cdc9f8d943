"""Lets `--dtype auto` see the checkpoint's dtype.

vllm-omni's config class leaves it a string, which vLLM does not recognise, so the platform's
favourite would be used whatever the checkpoint says.
"""

from typing import Any

from transformers import PretrainedConfig
from vllm.transformers_utils.config import HFConfigParser, register_config_parser

from voxcpm2_talker.model.config import DTYPES
from voxcpm2_talker.omni.plugin import STAGE


@register_config_parser(STAGE)
class TalkerConfigParser(HFConfigParser):
    def parse(self, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], PretrainedConfig]:
        raw, config = super().parse(*args, **kwargs)
        config.dtype = DTYPES.get(str(config.dtype), config.dtype)
        return raw, config
