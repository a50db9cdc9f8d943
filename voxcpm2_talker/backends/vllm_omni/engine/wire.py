"""Translates between vLLM's messages and the talker's prompts, plans and results."""

from dataclasses import fields
from typing import Any

import torch
from vllm_omni.engine.serialization import deserialize_additional_information

from voxcpm2_talker.backends.vllm_omni.engine.offline import OfflinePrompts, is_offline
from voxcpm2_talker.backends.vllm_omni.engine.payload import DEADLINE
from voxcpm2_talker.backends.vllm_omni.engine.scheduler import StepInput, StepOutput
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.step.plan import Prompt, StepPlan, StepResult, cache_salt

# vLLM counts tokens, so each patch is reported as one. The pipeline stops at STOP_TOKEN.
PATCH_TOKEN, STOP_TOKEN = 0, 1
NOT_SPEECH = "VoxCPM2 serves only /v1/audio/speech, and prompts from build_voxcpm2_prompt"


def engine_prompt(prompt: Prompt, deadline: Deadline | None = None) -> dict[str, Any]:
    """Returns the prompt in the form that `AsyncOmni.generate` takes."""
    return {
        "prompt_token_ids": prompt.token_ids.tolist(),
        "cache_salt": cache_salt(prompt),
        "additional_information": vars(prompt) | ({DEADLINE: list(deadline)} if deadline else {}),
    }


def run_step(talker: Talker, step: StepInput, offline: OfflinePrompts | None = None) -> StepOutput:
    """Runs one scheduled step on the talker. A bad prompt fails only its own request."""
    new = {}
    refused = {}
    for request in step.scheduled_new_reqs:
        try:
            new[request.req_id] = _prompt(request, offline)
        except RequestError as error:
            talker.stats.count_failure(request.req_id, "bad_prompt", str(error))
            refused[request.req_id] = StepResult.failure(str(error))
    spans = {req_id: span for req_id, span in step.spans.items() if req_id not in refused}
    results = talker.step(StepPlan(step.finished_req_ids, new, spans, step.evaluations)) | refused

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
        costs=talker.costs,
    )


def _prompt(request: Any, offline: OfflinePrompts | None) -> Prompt:
    payload = deserialize_additional_information(request.additional_information)
    if offline and is_offline(payload):
        return offline.build(payload, len(request.prompt_token_ids), request.sampling_params)
    try:
        return Prompt(**{field.name: payload[field.name] for field in fields(Prompt)})
    except KeyError as error:  # it came by a route that does not pass our adapter
        raise RequestError(NOT_SPEECH) from error


def _tokens(result: StepResult) -> list[int]:
    if result.finish_reason:
        return [STOP_TOKEN]
    return [] if result.audio is None else [PATCH_TOKEN]
