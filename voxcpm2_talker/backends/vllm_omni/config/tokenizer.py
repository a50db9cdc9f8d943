"""The tokenizer and chat renderer that vLLM insists on. Speech requests use neither.

vLLM's default loader would ask for trust_remote_code, because the published tokenizer config
names a remote class. With `skip_tokenizer_init`, every start would log a traceback.
"""

from pathlib import Path
from typing import Any, NoReturn

from transformers import LlamaTokenizer
from vllm.renderers import BaseRenderer
from vllm.tokenizers.hf import get_cached_tokenizer

from voxcpm2_talker.backends.vllm_omni import compat
from voxcpm2_talker.backends.vllm_omni.config.consent import hide_consent_in_logs
from voxcpm2_talker.backends.vllm_omni.config.routes import close_routes_at_start_up


class PlainTokenizer:
    @classmethod
    def from_pretrained(cls, model: str | Path, revision: str | None = None, **_: Any) -> Any:
        tokenizer = LlamaTokenizer.from_pretrained(model, revision=revision or "main")
        return get_cached_tokenizer(tokenizer)


class NoChatRenderer(BaseRenderer[Any]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # vllm-omni builds this only for our model, before its app and its voice store.
        hide_consent_in_logs()
        close_routes_at_start_up()

    def render_messages(self, messages: Any, params: Any) -> NoReturn:
        raise compat.no_chat_error("VoxCPM2 does not chat; use /v1/audio/speech")
