"""Read a camera's RTSP stream.

No message holds its URL, which may have a password in any part.
"""

import socket
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from urllib.parse import urlsplit

import av

from cityguard_ray.data.imaging.images import MAX_PIXELS
from cityguard_ray.data.video.frames import Frame, VideoError
from cityguard_ray.data.video.packets import packets_of, stated_rate
from cityguard_ray.data.video.pictures import Display

PORTS = {"rtsp": 554, "rtsps": 322}
MAX_LAG = 30.0  # Seconds of packets that may wait in memory.
_TIMEOUT = 5.0
_TOLERANCE = 2.0  # Seconds by which a camera's clock may differ from its packets' arrival.
_SLEW = 0.002  # Of that difference for each packet, which evens out a drifting clock.
_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "fpsprobesize": "0"}


class Stream:
    """A stream is one connection. A thread takes in the packets, so a busy reader loses none.

    Frames are timed by the camera's timestamps, held to this machine's clock. `start` is the time
    of the first, and `ended` says why the last was the last.
    """

    path = Path()
    repairs: tuple[str, ...] = ()
    cut_off = False
    rate: float | None

    def __init__(self, url: str) -> None:
        self.length, self.seconds, self.damaged, self.ended = 0, 0.0, 0, ""
        self.start, self._closing = time.time(), False
        self._packets: SimpleQueue[av.Packet | None] = SimpleQueue()
        try:
            _refuse_redirection(url)
            options = _OPTIONS | {"protocol_whitelist": "tcp,tls"}
            self._container = av.open(url, "r", "rtsp", options, timeout=(3 * _TIMEOUT, _TIMEOUT))
        except (av.FFmpegError, OSError) as error:
            raise VideoError(_cause(error)) from None
        streams = self._container.streams.video
        if not streams or streams[0].codec_context is None:
            self._container.close()
            raise VideoError("it has no video in a known codec")
        self._stream, self.rate = streams[0], stated_rate(self._container) or 25.0
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        self._receiver.start()
        pictures = self._decode()
        if (first := next(pictures, None)) is None:
            self.close()
            raise VideoError(f"it sent no picture, and then {self.ended}")
        self._pictures, self._display = chain([first], pictures), Display(first, self._stream)
        self.size, self.aspect = self._display.size, self._display.aspect
        self.start = round((first.pts or 0) / 1000, 3)

    @property
    def lag(self) -> float:
        """Return the seconds between the frame that was read last and now."""
        return time.time() - self.start - self.seconds

    def frames(self, wanted: Sequence[int] | None = None, since: float = 0) -> Iterator[Frame]:
        for picture in self._pictures:
            self.length += 1
            self.seconds = max(self.seconds, (picture.pts or 0) / 1000 - self.start)
            yield self._display.frame(self.length, self.seconds, picture)

    def close(self) -> None:
        self._closing = True
        self._receiver.join()
        self._container.close()

    def _receive(self) -> None:
        """Give each packet its epoch milliseconds as `pts`."""
        offset, self.ended = None, "the camera ended the stream"
        try:
            for packet in packets_of(self._container):
                now = time.time()
                if self._closing or self.lag > MAX_LAG:
                    self.ended = f"reading was {MAX_LAG:g} s behind"
                    break
                stamp = now if packet.pts is None else float(packet.pts * packet.time_base)
                if offset is None or abs(error := now - stamp - offset) > _TOLERANCE:
                    offset, error = now - stamp, 0.0
                offset += _SLEW * error
                packet.pts = round(1000 * (stamp + offset))
                self._packets.put(packet)
        except (av.FFmpegError, OSError) as error:
            self.ended = _cause(error)
        finally:
            self._packets.put(None)

    def _decode(self) -> Iterator[av.VideoFrame]:
        self._stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        for packet in chain(iter(self._packets.get, None), [None]):
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                self.damaged += self.length > 0


def is_stream(source: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(source)
        return bool(parts.scheme in PORTS and parts.hostname and parts.port != 0)
    return False


def _refuse_redirection(url: str) -> None:
    """Ask once without the password, since FFmpeg follows a redirection to any host."""
    parts = urlsplit(url)
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    connection = socket.create_connection((parts.hostname, parts.port or PORTS[parts.scheme]), 5)
    if parts.scheme == "rtsps":  # As FFmpeg, it takes a camera's self-signed certificate.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = context.wrap_socket(connection)
    with connection, connection.makefile("rb") as reply:
        connection.sendall(f"DESCRIBE {bare} RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
        if reply.readline(256).partition(b" ")[2].startswith(b"3"):
            raise VideoError("it redirects to another address. List that address itself")


def _cause(error: av.FFmpegError | OSError) -> str:
    if isinstance(error, av.ExitError | TimeoutError):
        return f"it was silent for {_TIMEOUT:g} s"
    return str(error.strerror or type(error).__name__).rstrip(".")
