"""The real window, under Xvfb, with real keys."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from fractions import Fraction

import av
import numpy as np
import pytest
from live_rig import REAL, decoded, flat, is_banner, playing, until, write_clip
from PIL import Image, ImageGrab

from stream_sr.live.picture import planes

pytestmark = pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
SIZE = 320, 240  # The window is then 640x480, in the middle of the screen.
LEFT, TOP = 80, 60
HEADLESS = {key: value for key, value in os.environ.items() if "DISPLAY" not in key and not key.startswith("SDL_")}


class Screen:
    def __init__(self, display):
        self.environment = HEADLESS | {"DISPLAY": display, "SDL_AUDIODRIVER": "dummy"}

    def do(self, command):
        subprocess.run(["xdotool", *command.split()], env=self.environment, check=True)

    def whole(self):
        return np.asarray(ImageGrab.grab(xdisplay=self.environment["DISPLAY"])).astype(int)

    def window(self):
        return self.whole()[TOP : TOP + 480, LEFT : LEFT + 640]

    def shows(self, left, right=None):
        """Wait for these luma levels in the left and the right part of the window."""
        wanted = (np.array([left, right or left]) - 16) * 255 / 219
        until(lambda: abs(self.window()[330, [240, 400], 1] - wanted).max() < 3)

    def badge(self):
        red, green, _ = self.window()[14, 14]
        return "on" if green > red else "off"


@pytest.fixture(scope="module")
def screen():
    command = "Xvfb -displayfd 1 -screen 0 800x600x24 -nolisten tcp -noreset"
    with subprocess.Popen(command.split(), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        screen = Screen(f":{int(server.stdout.readline())}")
        screen.do("mousemove 400 300")  # With no window manager, keys go to the window under the pointer.
        yield screen
        server.terminate()


def halves(number):
    frame = flat(100, SIZE, number=number)
    planes(frame)[0][:, :160] = 60
    return frame


def test_the_keys_of_a_live_feed(screen, tmp_path):
    with playing(tmp_path, "play", "-", "--preset", "balanced", env=screen.environment) as player:
        player.draw = halves
        screen.shows(100, 140)
        assert screen.badge() == "on"
        screen.do("key b")
        screen.shows(60, 100)
        assert screen.badge() == "off"
        screen.do("key b s")
        screen.shows(60, 140)
        screen.do("mousedown 1 mousemove 600 300 mouseup 1")
        screen.shows(60, 100)
        screen.do("key s bracketright")
        screen.shows(110, 150)
        screen.do("key bracketleft p")
        screen.shows(120, 160)
        screen.do("key p")
        screen.shows(100, 140)

        screen.do("key equal equal equal equal Right Right Right Right")
        screen.shows(140)
        screen.do("key c")
        with Image.open(until(lambda: list(tmp_path.glob("stream-sr-*.png")))[0]) as part:
            assert part.width < 400  # Only what shows was enhanced.
            assert "enhanced by stream-sr" in part.info["Comment"]
        screen.do("mousemove 100 300 mousedown 1 mousemove 700 300 mouseup 1 mousemove 400 300")
        screen.shows(100)
        screen.do("key 0")
        screen.shows(100, 140)

        for key, place in [("m", (330, 400, 0)), ("h", (200, 16, 1)), ("i", (16, 624, 1))]:  # Each darkens its place.
            before = screen.window()[place]
            screen.do(f"key {key}")
            until(lambda place=place, before=before: screen.window()[place] < before - 30)
            screen.do(f"key {key}")
            until(lambda place=place, before=before: screen.window()[place] == before)

        for draw in (None, lambda _: flat(70, SIZE)):  # No frames, and then always the same one.
            player.draw = draw
            until(lambda: is_banner(screen.window()))
            player.draw = halves
            screen.shows(100, 140)
        screen.do("key f")
        until(lambda: screen.whole()[[300, 300, 598], [1, 798, 790]].min() > 80)
        screen.do("key Escape")
        until(lambda: not screen.whole()[300, 1].any() and screen.window()[240, 1].all())
        screen.do("getwindowfocus windowsize 640 240")
        until(
            lambda: screen.window()[200, 150].max() == 0 and screen.window()[200, 170].min() > 80
        )  # Bars, 4:3 between.
        screen.do("mousemove 400 200 key q mousemove 400 300")
        assert player.status() == 0


def test_freeze_bypass_and_zoom_change_the_window_alone(screen, tmp_path):
    with playing(tmp_path, "play", "-", "--preset", "fast", "-o", "all.mkv", env=screen.environment) as player:
        player.draw = lambda number: flat(60, SIZE, number=number)
        screen.shows(80)
        screen.do("key b equal equal equal z r")
        until(lambda: tuple(screen.window()[240, 3]) == (0, 70, 190) and "recording" in player.said)
        player.draw, sent = (lambda number: flat(120, SIZE, number=number)), player.sent
        until(lambda: player.sent > sent + 15)
        screen.shows(60)
        screen.do("key z")
        screen.shows(120)
        player.end_input()
        assert player.status() == 0
    frames, _ = decoded(tmp_path / "all.mkv")
    assert len(frames) == player.sent
    for frame in (frames[-1], decoded(next(tmp_path.glob("stream-sr-*.mkv")))[0][-1]):
        assert frame.width == 640
        assert abs(planes(frame)[0][:-16].astype(int) - 140).max() <= 2


@pytest.mark.parametrize(
    ("matrix", "range"), [("itu601", "MPEG"), ("itu709", "MPEG"), ("itu601", "JPEG"), ("itu709", "JPEG")]
)
def test_colours_and_pixel_shape_are_right(screen, tmp_path, matrix, range):
    rgb = av.VideoFrame.from_ndarray(np.full((240, 160, 3), (200, 60, 90), np.uint8))
    frame = rgb.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=range)
    clip = write_clip(tmp_path / "clip.mp4", [frame], aspect=Fraction(2))
    with playing(tmp_path, "play", clip, "--loop", env=screen.environment):
        until(lambda: screen.window()[240, 320].any())
        screen.do("key b")
        until(lambda: abs(screen.window()[240, [2, 637]] - (200, 60, 90)).max() <= 4)
        assert not screen.whole()[300, LEFT - 2].any()


def test_the_keys_of_a_recording(screen, tmp_path):
    frames = [flat(30 + 10 * number, SIZE) for number in range(14)]
    clip = write_clip(tmp_path / "clip.mkv", frames, rate=1, sound=np.zeros(48_000, np.int16))
    with playing(tmp_path, "play", clip, "--preset", "fast", "--loop", env=screen.environment) as player:
        until(lambda: screen.window()[240, 320].any())
        for keys, level in [
            ("space Home", 50),
            ("period", 60),
            ("Next", 110),
            ("comma", 100),
            ("p", 120),
            ("Prior", 70),
        ]:
            screen.do(f"key {keys}")
            screen.shows(level)
        time.sleep(1.2)
        screen.shows(70)
        assert not is_banner(screen.window())
        screen.do("key z period sleep 0.3 key z")  # Letting go shows the frame that came meanwhile.
        screen.shows(80)
        screen.do("key c Next Next l 2 2 space")
        assert player.status() == 0
    (snapshot,) = tmp_path.glob("stream-sr-*.png")
    assert b"Roe" not in snapshot.read_bytes()
    assert b"clip" not in snapshot.read_bytes()


def test_the_window_draws_inside_the_event_loop_and_outlasts_a_lost_gpu(screen):
    """Windows stays in that loop for as long as a window is dragged, and resets the GPU on locking the screen."""
    code = """
from PIL import Image
from stream_sr.live.window import Window, sdl2
window, calls = Window("test"), []
load = lambda: window.load("label", lambda: calls.append("made") or Image.new("RGBA", (8, 8)))
load(), load()
sdl2.SDL_PushEvent(sdl2.SDL_Event(sdl2.SDL_RENDER_DEVICE_RESET))
window.events()
load()
assert calls == ["made"] * 2
window.show(100, 100)
while "drawn" not in calls:
    window.events(lambda: calls.append("drawn"))
"""
    subprocess.run([sys.executable, "-c", code], env=screen.environment, check=True, timeout=60)


def test_a_recording_is_heard(screen, tmp_path):
    clip = write_clip(tmp_path / "clip.mkv", [flat(60)] * 25, sound=np.full(48_000, 9000, np.int16))
    heard = tmp_path / "heard.raw"
    environment = screen.environment | {"SDL_AUDIODRIVER": "disk", "SDL_DISKAUDIOFILE": str(heard)}
    with playing(tmp_path, "play", clip, env=environment) as player:
        assert player.status() == 0
    assert np.count_nonzero(np.fromfile(heard, np.int16) > 6000) > 9600


def test_the_demo_shows_before_and_after_and_ends_on_ctrl_c(screen, tmp_path):
    with playing(tmp_path, "demo", command=REAL, env=screen.environment) as player:
        until(lambda: screen.whole()[300, 200, 0] > 100)
        player.process.send_signal(signal.SIGINT)  # Most likely while torch is loading.
        assert player.status() == 130


def test_bench_reads_its_counter_back_through_a_screen(screen, tmp_path):
    def photograph(number):
        frame = flat(0, (400, 300))
        planes(frame)[0][:] = screen.whole()[::2, ::2, 1] * 0.6 + number % 3
        delayed.append((time.perf_counter(), frame))
        return next((frame for at, frame in reversed(delayed) if at < time.perf_counter() - 0.2), delayed[0][1])

    delayed = []
    arguments = "bench", "-", "--screen", "--seconds", "2", "--json"
    with playing(tmp_path, *arguments, env=screen.environment, stdout=subprocess.PIPE) as player:
        player.draw = photograph
        latency = json.load(player.process.stdout)["latency_ms"]
    assert latency["whole loop, by the counter"]["p50"] > 200 + latency["arrival to hand-off"]["p50"]
