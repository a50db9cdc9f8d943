"""`GET /v1/usage`."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

router = APIRouter()


@router.get("/v1/usage")
async def usage(request: Request) -> JSONResponse:
    """Gives the caller's usage since the server started, and to an administrator everyone's."""
    report = request.state.service.accounts.report_for(request.state.call.caller)
    return JSONResponse(report, headers={"Cache-Control": "no-store"})
