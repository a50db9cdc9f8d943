"""Refuses a deploy file that was written for vllm-omni's talker, and names the lines to change.

On a GPU, such a file would load that talker's weights before `check_settings` could object.
"""

import re
from pathlib import Path

from voxcpm2_talker.errors import TalkerError

# Users' deploy files name this path as their `base_config`, so it cannot move.
PACKAGED = Path(__file__).parents[3] / "omni" / "deploy.yaml"
HARMFUL = {
    "async_scheduling": "a preempted request would lose a patch",
    "enforce_eager": "it is allowed, but turns off this talker's graphs and kernels",
}


def check_deploy_file(name: str) -> None:
    import vllm_omni
    from vllm_omni.config.stage_config import load_deploy_config

    from voxcpm2_talker.backends.vllm_omni.config.batch_size import register_resolver

    register_resolver()  # vLLM may not have loaded the plugin yet
    path = Path(name)
    if not path.exists() and path.name == name:  # where vllm-omni looks for a bare name
        path = Path(vllm_omni.__file__).with_name("deploy") / name
    try:
        stages = load_deploy_config(path).stages
        text = path.read_text(errors="replace")
    except Exception as error:  # YAML, OmegaConf and vllm-omni share no base class
        raise TalkerError(f"cannot read the deploy file {name}: {error}") from error
    if not any(_names_a_worker(stage) for stage in stages):
        changes = "".join(f"\n  {change}" for change in _changes(text))
        raise TalkerError(
            f"the deploy file {path} would start vllm-omni's own talker. "
            f"Leave --deploy-config out, or in a copy of the file:{changes}"
        )


def _names_a_worker(stage: object) -> bool:
    return "worker_cls" in getattr(stage, "engine_extras", {})


def _changes(text: str) -> list[str]:
    base = f"`base_config: {PACKAGED}`"
    has_base = re.search("^base_config:", text, re.MULTILINE)
    changes = [f"change its base_config line to {base}" if has_base else f"add the line {base}"]
    for number, line in enumerate(text.splitlines(), 1):
        setting = re.match(r"\s*(\w+):\s*true\b", line, re.IGNORECASE)
        if setting and (reason := HARMFUL.get(setting[1])):
            changes.append(f"remove line {number}, `{setting[0].strip()}`: {reason}")
    return changes
