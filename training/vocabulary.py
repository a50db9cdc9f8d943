"""The demo's words, and a tokenizer that makes one token of each, however it is typed.

The model is trained on symbols. Every token then gets a copy of its symbol's embedding, so
"Train", "train " and "TRAIN" are the same to it, and so is everything that it should pass over.
"""

import json
import string
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

# No two sound alike ("to", "for"), since tests tell them apart by speech recognition.
WORDS = """
    zero one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty
    hello world welcome good morning evening please thank you sorry
    the next last train bus flight platform gate station exit north south
    is leaves arrives boarding closing delayed ready wait
    at from in on now here today time minutes
""".split()  # noqa: SIM905
VOICE_WORDS = {"high": ("high", "female", "woman"), "low": ("low", "deep", "male", "man")}

SYMBOLS = [*WORDS, *VOICE_WORDS, "(", ")", "<start>", "<skip>", "<speak>", "<clip>", "</clip>"]
SYMBOL = {name: index for index, name in enumerate(SYMBOLS)}
MARKERS = {101: "<speak>", 103: "<clip>", 104: "</clip>"}  # the format fixes these ids
RESERVED = ["<unk>", "<s>", "</s>", *(f"<reserved_{i}>" for i in range(3, 105))]
ALPHABET = string.ascii_letters + string.digits + string.punctuation + "\u2013\u2014\u2026"
SPACE = "▁"


def write_tokenizer(folder: Path) -> list[int]:
    """Writes the tokenizer's files, and returns each token's symbol."""
    meanings = {word: word for word in WORDS}
    meanings |= {word: voice for voice, words in VOICE_WORDS.items() for word in words}
    spellings = (str.lower, str.title, str.upper)
    forms = {spell(word): meaning for word, meaning in meanings.items() for spell in spellings}
    tokens, merges = _byte_pairs(forms)

    # A space joins the token before it. The one that Llama's tokenizer puts first then stands
    # alone, and gives the model a start to count words from: the format has no BOS.
    merges += [(token, SPACE) for token in tokens]
    # A bracket after that space joins too, so that only one at the start opens an instruction.
    merges += [(token + SPACE, "(") for token in tokens]
    tokens = [*RESERVED, SPACE, *(t + end for end in ("", SPACE, SPACE + "(") for t in tokens)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")

    names = forms | {"(": "(", ")": ")", "": "<start>"}
    named = (names.get(token.partition(SPACE)[0], "<skip>") for token in tokens)
    return [SYMBOL[MARKERS.get(index, name)] for index, name in enumerate(named)]


def _byte_pairs(words: Iterable[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """Returns the tokens and merges that leave each of these words whole."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.train_from_iterator(words, trainers.BpeTrainer(initial_alphabet=list(ALPHABET)))
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), [(left, right) for left, right in model["merges"]]
