"""Report errors as RFC 9457 problem documents."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from cityguard_ray.errors import (
    BudgetError,
    ConflictError,
    InputError,
    NotFoundError,
    TooLargeError,
)
from cityguard_ray.gallery.governance.keys import QuotaError, RoleError, UnknownKeyError
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.gallery.store.secrets.vault import DamageError
from cityguard_ray.library.models import NotReadyError

MEDIA_TYPE = "application/problem+json"
HUNG_UP = 499  # As nginx counts it.
_STATUSES: list[tuple[type[Exception], int]] = [
    (DamageError, 503),
    (TooLargeError, 413),
    (ConflictError, 409),
    (NotFoundError, 404),
    (InputError, 400),
    (UnknownKeyError, 401),
    (RoleError, 403),
    (BudgetError, 403),
    (QuotaError, 429),
    (StoreUnavailableError, 503),
    (NotReadyError, 503),
]


def problem_for(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return _problem(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        # The offending input is left out: it may be a picture.
        fields = (f"{e['loc'][min(1, len(e['loc']) - 1)]}: {e['msg']}." for e in error.errors())
        return _problem(422, " ".join(fields))
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
            if status in (429, 503):
                headers["Retry-After"] = str(getattr(error, "retry_after", 5))
            code = "budget-spent" if kind is BudgetError else None
            return _problem(status, str(error), headers, code)
    return _problem(500, "The service failed. Its log has the cause.")


def _problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, code: str | None = None
) -> JSONResponse:
    document = {
        "type": f"urn:cityguard:{code}" if code else "about:blank",
        "title": "Client Closed Request" if status == HUNG_UP else HTTPStatus(status).phrase,
        "status": status,
        "detail": detail.encode(errors="replace").decode(),
    }
    return JSONResponse(document, status, headers, media_type=MEDIA_TYPE)
