"""The API key, CORS and request ids, as vLLM handles them. The gateway sits outside all three."""

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Scope
from vllm import envs
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware
from vllm.entrypoints.serve.middleware.x_request_id import XRequestIdMiddleware


def is_authorised(scope: Scope) -> bool:
    app = scope["app"]
    keys = [key for key in app.state.args.api_key or [envs.VLLM_API_KEY] if key]
    return not keys or AuthenticationMiddleware(app, keys).verify_token(Headers(scope=scope))


def with_vllm_headers(app: ASGIApp, scope: Scope) -> ASGIApp:
    args = scope["app"].state.args
    app = CORSMiddleware(
        app,
        allow_origins=args.allowed_origins,
        allow_credentials=args.allow_credentials,
        allow_methods=args.allowed_methods,
        allow_headers=args.allowed_headers,
    )
    return XRequestIdMiddleware(app)  # OpenAI always sends one, and LiveKit warns without it
