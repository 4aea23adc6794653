"""Real streams, all on loopback."""

import json
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from itertools import islice

import av
import psutil
import pytest
from live_rig import flat, is_banner, level_of, playing, until, write_clip
from PIL import Image

from stream_sr.live import sender, y4m
from stream_sr.live.picture import Geometry
from stream_sr.live.sources import NetworkFeed

PASSWORD = "hunter2secret"


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder):
        self.port, self._config = free_port(), folder / "mediamtx.yml"
        user = {"user": "surgeon", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
        config = {"rtspAddress": f"127.0.0.1:{self.port}", "rtspTransports": ["tcp"], "logLevel": "error"}
        config |= dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
        self._config.write_text(json.dumps(config | {"authInternalUsers": [user], "paths": {"all_others": {}}}))

    def start(self):
        self._process = psutil.Popen(["mediamtx", self._config])
        assert [socket.laddr for socket in until(self._process.net_connections)] == [("127.0.0.1", self.port)]

    def kill(self):
        self._process.kill()
        self._process.wait()

    def url(self, path, password=PASSWORD):
        return f"rtsp://surgeon:{password}@127.0.0.1:{self.port}/{path}"


@pytest.fixture
def server(tmp_path):
    if not shutil.which("mediamtx"):
        pytest.skip("needs mediamtx")
    server = Server(tmp_path)
    server.start()
    yield server
    server.kill()


@contextmanager
def receiving(url):
    """Yields a list whose one item is the latest frame, as another viewer would get it."""
    feed, latest = NetworkFeed(url), [flat(1)]
    feed.patient = True

    def receive():
        for arrival in feed.arrivals():
            latest[0] = arrival.frame

    threading.Thread(target=receive, daemon=True).start()
    yield latest
    feed.stop()


def noisy(level):
    """A change big enough to come through the encoder."""
    return lambda number: flat(level + number % 2 * 2, (160, 120))


def test_rtsp_in_and_out_come_back_after_the_server_is_killed(server, tmp_path):
    options = "--no-window", "--preset", "fast", "-o"
    with (
        playing(tmp_path, "play", "-", *options, server.url("scope")) as camera,
        receiving(server.url("scope")) as sent,
    ):
        camera.draw = noisy(60)
        until(lambda: abs(level_of(sent[0]) - 81) <= 2)
        udp = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
        with (
            receiving(udp) as seen,
            playing(tmp_path, "play", server.url("scope"), *options, udp, "-o", "r.mkv") as relay,
        ):
            until(lambda: abs(level_of(seen[0]) - 101) <= 2)
            assert (seen[0].width, seen[0].height) == (640, 480)
            for process in (relay.process, camera.process):
                family = [parent := psutil.Process(process.pid), *parent.children()]
                assert all(c.status != psutil.CONN_LISTEN for member in family for c in member.net_connections())

            server.kill()
            until(lambda: is_banner(seen[0].to_ndarray(format="rgb24")))
            until(lambda: "waiting for rtsp://127.0.0.1" in relay.said and "cannot send" in camera.said)
            camera.draw = noisy(120)
            server.start()
            until(lambda: abs(level_of(seen[0]) - 161) <= 2)

            relay.process.send_signal(signal.SIGTERM)
            assert relay.status() == 128 + signal.SIGTERM
        camera.draw = lambda _: flat(120, (160, 120))
        until(lambda: is_banner(sent[0].to_ndarray(format="rgb24")))
        camera.end_input()
        assert camera.status() == 0
    assert PASSWORD not in camera.said + relay.said
    assert PASSWORD.encode() not in (tmp_path / "r.mkv").read_bytes()


def test_a_wrong_password_and_a_wrong_path_each_get_a_line(server, tmp_path):
    for arguments, words in [
        ([server.url("scope", "wrongsecret")], "password was refused"),
        ([server.url("absent")], "no stream at that path"),
        (["-", "-o", server.url("scope", "wrongsecret")], "password was refused"),
    ]:
        with playing(tmp_path, "play", "--no-window", *arguments) as player:
            player.draw = noisy(60)
            assert player.status() == 1
        assert words in player.said
        assert "secret" not in player.said
        assert len(player.said.splitlines()) == 1


def test_a_server_that_never_answers_holds_up_no_other_sink(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"rtsp://127.0.0.1:{silent.getsockname()[1]}/out"
        with playing(tmp_path, "play", "-", "--no-window", "-o", url, "-o", "-", stdout=subprocess.PIPE) as player:
            player.draw = noisy(60)
            frames = y4m.read(player.process.stdout)
            next(frames)
            with silent.accept()[0]:
                assert len(list(islice(frames, 20))) == 20
                assert "cannot send" not in player.said  # It is still waiting for the answer.


def test_no_tag_of_the_source_goes_into_a_stream(tmp_path):
    clip = write_clip(tmp_path / "Roe.mkv", [flat(60 + number) for number in range(10)])
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(60)
        url = f"udp://127.0.0.1:{receiver.getsockname()[1]}"
        with playing(tmp_path, "play", clip, "--loop", "--no-window", "-o", url):
            sent = b"".join(receiver.recv(2000) for _ in range(40))
    assert b"enhanced by stream-sr" in sent.lower()
    assert b"Roe" not in sent


def test_http_mjpeg_is_read():
    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                for number in range(200):
                    Image.new("RGB", (64, 48), (number, number, number)).save(jpeg := BytesIO(), "JPEG", quality=100)
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
                    self.wfile.write(head + jpeg.getvalue() + b"\r\n")
                    time.sleep(0.02)

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        arrivals = NetworkFeed(f"http://127.0.0.1:{http.server_port}/video").arrivals()
        levels = [level_of(arrival.frame) for arrival in islice(arrivals, 10)]
        arrivals.close()
        http.shutdown()
    assert levels == list(range(10))


def test_a_loopback_device_is_given_bare_frames(tmp_path):
    """A file stands in for the device, and the `rawvideo` muxer for `v4l2`, which takes the same packets."""
    frames = [flat(level) for level in (10, 20, 30)]
    sender.send({"target": str(path := tmp_path / "device"), "format": "rawvideo"}, Geometry(), iter(frames))
    assert path.read_bytes() == b"".join(frame.to_ndarray().tobytes() for frame in frames[1:])
    assert av.ContainerFormat("v4l2", "w").is_output
