"""Counting and logging searches on a distant PostgreSQL, with nothing else of a search."""

import asyncio
import multiprocessing
import socket
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Event
from pathlib import Path

from sqlalchemy import make_url

import cityguard_ray as cityguard
from benchmarks.service.clients import Table, for_seconds, new_key, repeat
from cityguard_ray.gallery.governance import admission, audit, keys

ROUND_TRIP, SECONDS = 0.005, 4
LOADS = ((1, 1), (1, 64), (2, 64), (4, 32), (4, 64))  # Replicas, and the searches waiting in each.


def measure(postgres: str) -> Table:
    url, rows, spawn = make_url(postgres), [], multiprocessing.get_context("spawn")
    with socket.create_server(("127.0.0.1", 0)) as port, tempfile.TemporaryDirectory() as folder:
        listening = spawn.Event()  # A new process may take longer to start than a client waits.
        link = spawn.Process(target=_delay, args=(port, url.host, url.port, listening), daemon=True)
        link.start()
        listening.wait(120)
        distant = url.set(host="127.0.0.1", port=port.getsockname()[1]).render_as_string(False)
        config = cityguard.GalleryConfig(
            policy=cityguard.Policy(epsilon=50), fingerprint="", dim=32, store_url=distant
        )
        gallery = cityguard.Gallery.create(Path(folder, "g"), config)
        token, logged = new_key(gallery), 2
        with ProcessPoolExecutor(4, spawn) as pool:
            list(pool.map(time.sleep, [2] * 4))
            for replicas, waiting in LOADS:
                start = time.time() + 3
                same = [[each] * replicas for each in (gallery.path, token, waiting, start)]
                waits = [wait for own in pool.map(_replica, *same) for wait in own]
                rate = waiting * len(waits) / (time.time() - start)
                logged += waiting * len(waits)
                rows.append(
                    [
                        str(replicas),
                        str(waiting),
                        f"{rate:,.0f}",
                        f"{1000 * sum(waits) / len(waits):.0f}",
                    ]
                )
        if (found := audit.verify(gallery.store)).problem or found.entries != logged:
            raise RuntimeError(f"{logged} entries were acknowledged, and the log has {found}.")
        link.kill()
    return ["replicas", "searches in a group", "searches/s", "ms for a group"], rows


def _replica(path: Path, token: str, waiting: int, start: float) -> list[float]:
    gallery = cityguard.Gallery.open(path)
    key = keys.authenticate(gallery, token)
    entry = audit.Entry(key.name, "search", "benchmark", {"k": 10, "query": "0" * 32})
    group = [admission.Request(key, [entry], {})] * waiting
    time.sleep(max(0, start - time.time()))
    return repeat(lambda: admission.admit(gallery, group), for_seconds(SECONDS))


def _delay(port: socket.socket, host: str, target: int, listening: Event) -> None:
    """Passes bytes on half a round trip after they came, in both directions."""

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        later = asyncio.get_running_loop().call_later
        while chunk := await source.read(1 << 16):
            later(ROUND_TRIP / 2, sink.write, chunk)
        later(ROUND_TRIP, sink.close)

    async def link(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies, requests = await asyncio.open_connection(host, target)
        await asyncio.gather(carry(reader, requests), carry(replies, writer))

    async def serve() -> None:
        server = await asyncio.start_server(link, sock=port)
        listening.set()
        await server.serve_forever()

    asyncio.run(serve())
