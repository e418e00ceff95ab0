"""What every `/v1` request passes before its body is read: a key, and a size limit."""

import asyncio

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.keys import authenticate
from cityguard_ray.serving.problems import problem_for

MAX_BODY_BYTES = 16 << 20


class Gate:
    def __init__(self, app: ASGIApp, gallery: Gallery) -> None:
        self.app, self.gallery = app, gallery
        # Starlette would spool an upload over 1 MB to disk, and pixels must stay in memory.
        MultiPartParser.spool_max_size = MAX_BODY_BYTES + 1

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", "").rstrip("/"))
        if scope["type"] != "http" or not path.startswith("/v1"):
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        declared, received = headers.get("content-length", ""), 0

        def limit(size: int) -> None:
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, f"Keep the body under {MAX_BODY_BYTES >> 20} MiB.")

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            limit(received)
            return message

        try:
            token = token.strip() if scheme.lower() == "bearer" else ""
            key = await asyncio.to_thread(authenticate, self.gallery, token)
            limit(int(declared) if declared.isdecimal() else 0)
        except (CityGuardError, HTTPException) as error:
            return await problem_for(error)(scope, receive, send)
        scope.setdefault("state", {})["key"] = key
        return await self.app(scope, limited, send)
