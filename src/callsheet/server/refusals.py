"""The status and words that each kind of error is answered with."""

from __future__ import annotations

import logging
from dataclasses import asdict

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError

from callsheet.errors import Clash, NotFound, Refused, StoreError, WouldRepeat
from callsheet.flow.faults import FlowError, spell
from callsheet.flow.values import JsonObject
from callsheet.operations.access import Forbidden
from callsheet.server.wire import Reply, engine_of
from callsheet.triggers.asking import ModelFailed

log = logging.getLogger("callsheet")

MOST_FAULTS = 5


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(Refused)
    async def refused(request: Request, error: Refused) -> Reply[JsonObject]:
        if isinstance(error, FlowError):
            return Reply({"detail": str(error), "faults": [asdict(fault) for fault in error.faults]}, 422)
        if isinstance(error, Forbidden | ModelFailed):
            return Reply({"detail": str(error)}, 403 if isinstance(error, Forbidden) else 424)
        is_command = request.method != "GET" and "run" in request.path_params
        status = 404 if isinstance(error, NotFound) else 409 if is_command or isinstance(error, Clash) else 422
        more = {"repeat": list(error.tasks)} if isinstance(error, WouldRepeat) else {}
        return Reply({"detail": str(error), **more}, status)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Reply[JsonObject]:
        """FastAPI's own answer echoes the input, which may be large or secret."""
        faults = (f"{spell(tuple(each['loc'])):.200}: {each['msg']}." for each in error.errors()[:MOST_FAULTS])
        return Reply({"detail": " ".join(faults)}, 422)

    @app.exception_handler(StoreError)
    async def unavailable(request: Request, error: StoreError) -> Reply[JsonObject]:
        log.warning("A request could not use the database: %s", engine_of(request).config.redact(str(error)))
        detail = "The database is unavailable. A write may have landed: repeat it with the same Idempotency-Key."
        return Reply({"detail": detail}, 503, {"Retry-After": "1"})
