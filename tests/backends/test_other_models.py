"""vLLM loads the plugin for every model that it serves."""

import os
import subprocess
import sys

PROGRAM = """
import gc, os
import vllm_omni.entrypoints.openai.tts_adapters
from prometheus_client import REGISTRY

def state():
    return dict(os.environ), gc.get_threshold(), {metric.name for metric in REGISTRY.collect()}

before = state()
from voxcpm2_talker.backends.vllm_omni import plugin
plugin.vllm_platform(), plugin.omni_platform(), plugin.register()
for was, now in zip(before, state()):
    assert was == now, set(was) ^ set(now)
"""


def test_the_plugin_changes_no_variable_metric_or_gc_setting():
    env = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    env["VLLM_PLUGINS"] = ""  # the program loads ours by hand
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
