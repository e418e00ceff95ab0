"""MediaMTX on loopback, with RTSP alone, and cameras that play files to it in real time."""

import json
import socket
import subprocess
import threading
import time
from contextlib import suppress

import av

from tests.processes import eventually
from tests.servers import free_port, program

PASSWORD = "open-sesame"
_OFF = ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback")


class RtspServer:
    def __init__(self, folder):
        self.port, self._stop, self._cameras = free_port(), threading.Event(), []
        rights = [{"action": action} for action in ("publish", "read")]
        settings = dict.fromkeys(_OFF, False) | {
            "logLevel": "error",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": "camera", "pass": PASSWORD, "permissions": rights}],
            "paths": {"all_others": {}},
        }
        (file := folder / "mediamtx.yml").write_text(json.dumps(settings))
        self.process = subprocess.Popen([program("mediamtx"), file], cwd=folder)
        eventually(self._listens, 30)

    def url(self, name):
        return f"rtsp://camera:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def play(self, name, file, times=1):
        """Start sending a file's packets as they are, and return the time of the first."""
        began = time.time()
        self._cameras.append(threading.Thread(target=self._send, args=(name, file, times, began)))
        self._cameras[-1].start()
        return began

    def close(self):
        self._stop.set()
        for camera in self._cameras:
            camera.join()
        self.process.terminate()
        self.process.wait()

    def _send(self, name, file, times, began):
        with av.open(file) as given:
            template, packets = given.streams.video[0], [p for p in given.demux(video=0) if p.size]
            with av.open(self.url(name), "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
                stream, rate = output.add_stream_from_template(template), template.guessed_rate
                for number, kept in enumerate(packets * times):
                    if self._stop.wait(began + number / rate - time.time()):
                        return
                    packet = av.Packet(bytes(kept))
                    packet.stream, packet.time_base = stream, 1 / rate
                    packet.pts = packet.dts = number
                    packet.is_keyframe = kept.is_keyframe
                    output.mux(packet)

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False
