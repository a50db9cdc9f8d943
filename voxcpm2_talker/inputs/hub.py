"""Downloads a model from Hugging Face, or from ModelScope if `VLLM_USE_MODELSCOPE` is set.

Each hub's client reads its own variables, such as `HF_TOKEN` and `MODELSCOPE_CACHE`.
"""

import os
from contextlib import suppress
from pathlib import Path


def download(
    repo: str, files: list[str], revision: str | None = None, download_dir: str | None = None
) -> Path:
    """Returns a folder with the files that match. `download_dir` replaces the hub's usual cache."""
    from huggingface_hub import constants, snapshot_download

    cache = Path(download_dir).expanduser().absolute() if download_dir else None
    if _uses_modelscope():
        return _from_modelscope(
            repo,
            revision=revision,
            allow_patterns=files,
            cache_dir=cache,
            local_files_only=constants.HF_HUB_OFFLINE,  # as in vLLM
        )
    return Path(snapshot_download(repo, revision=revision, allow_patterns=files, cache_dir=cache))


def find_cached(repo: str) -> Path | None:
    """Returns the model's folder in the hub's usual cache, which may be incomplete, or None."""
    from huggingface_hub import try_to_load_from_cache

    if _uses_modelscope():
        with suppress(Exception):  # the model or the client is absent, which `download` reports
            return _from_modelscope(repo, local_files_only=True)
        return None
    config = try_to_load_from_cache(repo, "config.json")
    return Path(config).parent if isinstance(config, str) else None


def _uses_modelscope() -> bool:
    return os.environ.get("VLLM_USE_MODELSCOPE", "").strip().lower() in ("1", "true")


def _from_modelscope(repo: str, **options: object) -> Path:
    try:
        from modelscope.hub.snapshot_download import snapshot_download
    except ModuleNotFoundError:
        raise ImportError("VLLM_USE_MODELSCOPE needs this package's [modelscope] extra") from None
    return Path(snapshot_download(repo, **options))
