"""Offline generation through `Omni`, with prompts and outputs as vllm-omni's talker has them."""

import json
import shutil

import pytest
import soundfile
import torch
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import LlamaTokenizer

from tests.oracle import HIGH, LOW, assert_same_audio
from voxcpm2_talker.environment import SETTINGS_VARIABLE
from voxcpm2_talker.model.config import read_config

TEXT = "Hello there, 你好世界."


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    """A checkpoint with what vllm-omni's prompts need: <s> before a text, and the VAE's rates."""
    copy = shutil.copytree(tiny, tmp_path_factory.mktemp("offline") / "tiny")
    tokenizer = Tokenizer.from_file(path := str(copy / "tokenizer.json"))
    tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(path)
    config, vae = json.loads((copy / "config.json").read_text()), read_config(copy).vae
    config["audio_vae_config"] |= {
        "encoder_rates": vae.encoder_rates,
        "sample_rate": vae.sample_rate,
    }
    (copy / "config.json").write_text(json.dumps(config))
    return copy


@pytest.fixture(scope="module")
def omni(vllm_omni, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        patch.setenv(SETTINGS_VARIABLE, "{}")
        engine = vllm_omni.Omni(model=str(folder))
    yield engine
    engine.close()


@pytest.fixture(scope="module")
def stock_prompt(omni, folder):
    from vllm_omni.model_executor.models.voxcpm2 import voxcpm2_talker as stock

    tokenizer = LlamaTokenizer.from_pretrained(folder)
    config = omni.engine.stage_vllm_configs[0].model_config.hf_config
    splits = stock.build_cjk_split_map(tokenizer)

    def build(text, ref_audio=None, ref_text=None, convert=lambda samples: samples.tolist()):
        samples, rate = soundfile.read(ref_audio) if ref_audio else (None, None)
        clip = convert(samples) if ref_audio else None
        return stock.build_voxcpm2_prompt(config, tokenizer, splits, text, clip, rate, ref_text)

    return build


def generate(omni, prompts, **params):
    """Returns each prompt's completion, in the prompts' order."""
    from vllm import SamplingParams

    outputs = omni.generate(prompts, SamplingParams(**params) if params else None, use_tqdm=False)
    outputs.sort(key=lambda output: int(output.request_id.partition("_")[0]))
    return [output.outputs[0] for output in outputs]


def audio_of(completion):
    audio = completion.multimodal_output["audio"]
    assert isinstance(audio, torch.Tensor)
    return audio.reshape(-1).numpy()


def test_with_no_sampling_params_a_generation_is_not_cut_at_vllms_16_tokens(omni, stock_prompt):
    completions = generate(omni, [stock_prompt("A long request goes on and on and on.")] * 16)
    lengths = [len(audio_of(completion)) // 7680 for completion in completions]
    assert max(lengths) > 16 and len(set(lengths)) > 1, "each is a fresh generation"
    assert int(torch.as_tensor(completions[0].multimodal_output["sr"]).reshape(-1)[-1]) == 48_000


def test_each_mode_gives_the_engines_audio(omni, stock_prompt, solo):
    """The two references have one row of placeholders, so a shared prefix would mix them up."""
    requests = [
        {"text": TEXT},
        {"text": TEXT, "ref_audio": LOW},
        {"text": TEXT, "ref_audio": HIGH},
        {"text": TEXT, "ref_audio": HIGH, "ref_text": "In the clip."},
    ]
    for request in requests:
        (completion,) = generate(omni, [stock_prompt(**request)], seed=3, max_tokens=8)
        # vllm-omni tokenises the text apart from the transcript, so it begins as a new word.
        same = request | ({"ref_text": "In the clip. "} if "ref_text" in request else {})
        want = solo(same | {"seed": 3, "max_new_tokens": 8}, among_others=False)
        assert_same_audio(audio_of(completion), want)


def test_a_bare_text_and_a_clip_as_a_tensor(omni, stock_prompt, solo):
    cases = [
        ({"prompt": "Just  some\ntext."}, {"text": "Just some text."}),
        (stock_prompt(TEXT, LOW, convert=torch.from_numpy), {"text": TEXT, "ref_audio": LOW}),
    ]
    for prompt, request in cases:
        (completion,) = generate(omni, [prompt], seed=5, max_tokens=6)
        want = solo(request | {"seed": 5, "max_new_tokens": 6}, among_others=False)
        assert_same_audio(audio_of(completion), want)


def test_a_bad_prompt_raises_its_cause_and_the_engine_goes_on(omni, stock_prompt):
    """Uses a generator, since otherwise `Omni` closes itself after any error."""
    short = stock_prompt(TEXT)
    short["prompt_token_ids"].pop()
    for bad in (short, {"prompt_token_ids": [1, 5, 6]}):
        with pytest.raises(RuntimeError, match="build_voxcpm2_prompt"):
            list(omni.generate([bad], py_generator=True, use_tqdm=False))
    (good,) = generate(omni, [stock_prompt(TEXT)], seed=0, max_tokens=4)
    assert len(audio_of(good)) == 4 * 7680
