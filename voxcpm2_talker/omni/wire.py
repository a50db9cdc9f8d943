"""Translates between vLLM's messages and the talker's prompts, plans and results."""

from dataclasses import fields
from typing import Any

import torch
from vllm_omni.engine.serialization import deserialize_additional_information

from voxcpm2_talker.omni.scheduler import StepInput, StepOutput
from voxcpm2_talker.step import Plan, Prompt, Result, fingerprint
from voxcpm2_talker.talker import Talker

# vLLM counts tokens, so each patch is reported as one. The pipeline stops at STOP_TOKEN.
PATCH_TOKEN, STOP_TOKEN = 0, 1
NOT_SPEECH = "VoxCPM2 serves only /v1/audio/speech"


def engine_prompt(prompt: Prompt) -> dict[str, Any]:
    return {
        "prompt_token_ids": prompt.token_ids.tolist(),
        "cache_salt": fingerprint(prompt.reference),
        "additional_information": dict(vars(prompt)),
    }


def run_step(talker: Talker, step: StepInput) -> StepOutput:
    prompts = {new.req_id: _prompt(new) for new in step.scheduled_new_reqs}
    new = {req_id: prompt for req_id, prompt in prompts.items() if prompt is not None}
    refused = {req_id: Result.failure(NOT_SPEECH) for req_id in prompts.keys() - new.keys()}
    spans = {req_id: span for req_id, span in step.spans.items() if req_id not in refused}
    results = talker.step(Plan(step.finished_req_ids, new, spans)) | refused

    rate = torch.tensor(talker.model.config.vae.out_sample_rate)
    return StepOutput(
        req_ids=list(results),
        req_id_to_index={req_id: index for index, req_id in enumerate(results)},
        sampled_token_ids=[_tokens(result) for result in results.values()],
        multimodal_outputs=[
            None if result.audio is None else {"model_outputs": result.audio, "sr": rate}
            for result in results.values()
        ],
        results=results,
    )


def _prompt(request: Any) -> Prompt | None:
    """None if the request came by a route that does not pass our adapter."""
    payload = deserialize_additional_information(request.additional_information)
    try:
        return Prompt(**{field.name: payload[field.name] for field in fields(Prompt)})
    except KeyError:
        return None


def _tokens(result: Result) -> list[int]:
    if result.finish_reason:
        return [STOP_TOKEN]
    return [] if result.audio is None else [PATCH_TOKEN]
