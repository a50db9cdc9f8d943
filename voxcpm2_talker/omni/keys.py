"""The API key, as vLLM reads and checks it."""

from starlette.datastructures import Headers
from starlette.types import Scope
from vllm import envs
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware


def is_authorised(scope: Scope) -> bool:
    app = scope["app"]
    keys = [key for key in app.state.args.api_key or [envs.VLLM_API_KEY] if key]
    return not keys or AuthenticationMiddleware(app, keys).verify_token(Headers(scope=scope))
