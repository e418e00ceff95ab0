"""Give a route what it needs to know of its request."""

from fastapi import Request

from cityguard_ray.gallery.governance.keys import Key, Role
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.serving.service import Service


def service_of(request: Request) -> Service:
    return request.app.state.service


def key_of(request: Request, *roles: Role) -> Key:
    request.state.key.require(*roles)
    return request.state.key


def stated(purpose: str | None) -> str:
    return checked_text(purpose, "purpose", MAX_PURPOSE) if purpose else ""
