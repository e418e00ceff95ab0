"""Build the HTTP application, whose routes lie behind the gate."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from cityguard_ray.errors import CityGuardError
from cityguard_ray.serving.http import pages, problems, schemas
from cityguard_ray.serving.http.gate import Gate
from cityguard_ray.serving.http.refusals import Refusals
from cityguard_ray.serving.http.routes import flows, oversight, records, search
from cityguard_ray.serving.service import Service

_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {
        "description": meaning,
        "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status, meaning in {"4XX": "Refused", "503": "Overloaded, or not ready"}.items()
}


def create_app(service: Service) -> FastAPI:
    refusals = Refusals(service.gallery)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        heartbeat = service.heartbeat
        yield
        heartbeat.cancel()
        await refusals.flush()
        with suppress(CityGuardError):
            await asyncio.to_thread(service.recorder.flush)

    app = FastAPI(
        title="CityGuard",
        version=version("cityguard-ray"),
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.service = service
    for routes in (search, flows, records, oversight):
        app.include_router(routes.router, responses=_REFUSALS)
    app.include_router(pages.router)
    app.mount("/console", StaticFiles(directory=pages.CONSOLE))
    app.add_middleware(Gate, gallery=service.gallery, recorder=service.recorder, refusals=refusals)

    async def refuse(request: Request, error: Exception) -> Response:
        await refusals.note(error, request.scope)
        return problems.problem_for(error)

    for kind in (CityGuardError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, refuse)
    _describe_gate(app.openapi())
    return app


def _describe_gate(document: dict[str, Any]) -> None:
    document["components"]["schemas"]["Problem"] = schemas.Problem.model_json_schema()
    document["components"]["securitySchemes"] = {"HTTPBearer": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values() if path.startswith("/v1") else ():
            operation["security"] = [{"HTTPBearer": []}]
