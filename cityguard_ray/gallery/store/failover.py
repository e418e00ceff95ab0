"""A gallery's PostgreSQL may have several servers, of which any one can be the primary."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from sqlalchemy import Engine, event

_PORT = "5432"
_PRIMARY_ONLY = ("read-write", "primary")  # Values of libpq's `target_session_attrs`.


def hosts_as_options(text: str) -> str:
    """Rewrite libpq's failover URL, USER@ONE:5432,OTHER:5432/DATABASE, as SQLAlchemy takes it."""
    if not (found := re.fullmatch(r"(\w+://(?:[^/]*@)?)([^/?@]*,[^/?@]*)([^?]*)\??(.*)", text)):
        return text
    start, listed, database, options = found.groups()
    servers = [urlsplit(f"//{server}") for server in listed.split(",")]
    query = {
        "host": ",".join(str(server.hostname) for server in servers),
        "port": ",".join(str(server.port or _PORT) for server in servers),
        "target_session_attrs": "read-write",  # A standby is of no use until it is promoted.
    }
    return f"{start}{database}?{urlencode(query | dict(parse_qsl(options)))}"


def follow_primary(engine: Engine) -> None:
    """Connect first to the server that last answered, and last to it once it is lost.

    In libpq's fixed order, every new connection would wait out a dead primary. Where a URL accepts
    a standby too, that order is the user's preference and stays.
    """
    options = engine.dialect.create_connect_args(engine.url)[1]
    hosts, ports = (str(options.get(name, "")).split(",") for name in ("host", "port"))
    by_name = len(hosts) > 1 and "hostaddr" not in options
    if not by_name or options.get("target_session_attrs") not in _PRIMARY_ONLY:
        return
    servers = [(host, port or _PORT) for host, port in zip(hosts, ports, strict=True)]

    @event.listens_for(engine, "do_connect")
    def connect(dialect: Any, pooled: Any, arguments: Any, given: dict[str, Any]) -> Any:
        nonlocal servers
        host, port = map(",".join, zip(*servers, strict=True))
        connection = dialect.connect(*arguments, **given | {"host": host, "port": port})
        primary = pooled.record_info["server"] = connection.info.host, str(connection.info.port)
        servers = sorted(servers, key=lambda server: server != primary)
        return connection

    @event.listens_for(engine, "invalidate")
    def lose(_: object, pooled: Any, error: object) -> None:
        nonlocal servers
        servers = sorted(servers, key=lambda server: server == pooled.record_info["server"])
