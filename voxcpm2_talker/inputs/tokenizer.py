"""Turns text into token ids, in the way that the model was trained."""

import re
from pathlib import Path

from voxcpm2_talker.errors import CheckpointError

AUDIO_START, AUDIO_END, REFERENCE_START, REFERENCE_END = range(101, 105)
BYTE_ORDER_MARK = "\ufeff"  # a client that reads a file as plain UTF-8 sends it along
CHINESE_WORD = re.compile("[\u4e00-\u9fff]{2,}")
LONG_TEXT = 10_000  # characters, which take a few milliseconds


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        # The class is named here, so the remote one in the checkpoint's config is never run.
        from transformers import LlamaTokenizer

        try:
            loaded = LlamaTokenizer.from_pretrained(folder)
        except Exception as error:  # the tokenizers library raises plain Exception
            raise CheckpointError(f"cannot read the tokenizer in {folder}: {error}") from error
        self._unknown: int = loaded.unk_token_id
        self._backend = loaded.backend_tokenizer
        # "<s>" or "<|audio_start|>" in a user's text is text.
        markers = map(self._backend.id_to_token, range(AUDIO_START, REFERENCE_END + 1))
        self._backend.add_special_tokens(list(filter(None, markers)))
        self._backend.encode_special_tokens = True

    def encode(self, text: str) -> list[int]:
        plain = re.sub(r"\s+", " ", text.replace(BYTE_ORDER_MARK, ""))
        if len(plain) < LONG_TEXT:
            encoding = self._backend.encode(plain, add_special_tokens=False)
        else:  # only a batch releases the GIL, but it also starts a pool of threads
            [encoding] = self._backend.encode_batch([plain], add_special_tokens=False)
        pairs = zip(encoding.tokens, encoding.ids, strict=True)
        return [part for token, token_id in pairs for part in self._split(token, token_id)]

    def _split(self, token: str, token_id: int) -> list[int]:
        """Splits a Chinese word's token into characters, since the model knows only those."""
        word = token.replace("▁", "")
        if not CHINESE_WORD.fullmatch(word) or self._backend.token_to_id(word) is None:
            return [token_id]
        ids = map(self._backend.token_to_id, word)
        return [self._unknown if found is None else found for found in ids]
