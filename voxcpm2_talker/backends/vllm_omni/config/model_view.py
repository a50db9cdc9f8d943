"""A checkpoint's folder as vllm-omni wants it.

VoxCPM2's config has no `model_type`. vllm-omni finds the model all the same, but only after it has
logged an error and slept for two seconds, many times over.
"""

import atexit
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from voxcpm2_talker.backends.vllm_omni.names import ARCHITECTURE

ORIGINAL = ".voxcpm2-original"


def typed_view(folder: Path) -> Path:
    """Returns a temporary folder of links to the checkpoint, with a config that has its type."""
    view = TemporaryDirectory(prefix="voxcpm2-model-", ignore_cleanup_errors=True)
    atexit.register(view.cleanup)
    config = json.loads((folder / "config.json").read_bytes())
    config |= {"model_type": "voxcpm2", "architectures": [ARCHITECTURE]}
    Path(view.name, "config.json").write_text(json.dumps(config))
    Path(view.name, ORIGINAL).symlink_to(folder.absolute())
    for path in folder.absolute().iterdir():
        if path.name not in ("config.json", ORIGINAL):
            Path(view.name, path.name).symlink_to(path)
    return Path(view.name)


def behind_view(folder: Path) -> Path:
    """Returns the checkpoint behind a view. Later reads use it, as temporary folders get swept."""
    link = folder / ORIGINAL
    return link.readlink() if link.is_symlink() else folder
