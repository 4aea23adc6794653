import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from live_rig import BRIGHTENING, REAL, decoded, flat, level_of, playing, until, write_clip
from PIL import Image
from typer.testing import CliRunner

from stream_sr.cli import app
from stream_sr.errors import StreamSRError
from stream_sr.live import counter, y4m

HEADLESS = {key: value for key, value in os.environ.items() if "DISPLAY" not in key and not key.startswith("SDL_")}


def test_y4m_comes_out_plain_at_once_then_enhanced_and_ends_with_the_last_frame(tmp_path):
    def edge(number):
        frame = flat(60, number=number)
        y4m.planes(frame)[0][:, 32:] = 180
        return frame

    arguments = "play", "-", "--no-window", "--method", "nearest", "--preset", "fast", "-o", "-"
    with playing(tmp_path, *arguments, command=REAL, stdout=subprocess.PIPE) as player:
        player.draw = edge
        frames = (frame for _, frame in y4m.read(player.process.stdout))
        shades = (len(set(y4m.planes(frame)[0][0])) for frame in frames)
        assert next(shades) > 2
        assert 2 in shades
        player.draw, sent = (lambda _: flat(200)), player.sent
        until(lambda: player.sent > sent + 1)
        player.end_input()
        assert level_of(list(frames)[-1]) == 200
        assert player.status() == 0


def test_the_live_path_is_set_up_without_torch():
    modules = "launch, viewer, sound, generated, sender"
    code = f"import sys, stream_sr.cli; from stream_sr.live import {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_flagged_interlaced_feed_comes_out_without_combing(tmp_path):
    frame = flat(50)
    y4m.planes(frame)[0][1::2] = 150
    data = b"YUV4MPEG2 W64 H48 F25:1 It\nFRAME\n" + frame.to_ndarray().tobytes()
    run = subprocess.run(
        [*BRIGHTENING, "play", "-", "--no-window", "-o", "-"], input=data, capture_output=True, check=True
    )
    assert b" Ip " in run.stdout[:80]
    assert set(run.stdout.partition(b"FRAME\n")[2][: 128 * 96]) in ({150}, {190})


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_a_recording_that_is_killed_plays_up_to_its_last_second(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    with playing(tmp_path, "play", "-", "--no-window", "-o", path) as player:
        player.draw = lambda number: flat(60, number=number)
        until(path.exists)
        sent = player.sent
        until(lambda: player.sent > sent + 40)
        player.draw = None
        time.sleep(0.3)
        player.process.kill()
    assert len(decoded(path)[0]) > player.sent - 25


def test_ctrl_c_finishes_the_recording_and_a_closed_pipe_ends_quietly(tmp_path):
    with playing(tmp_path, "play", "-", "--no-window", "-o", "out.mkv") as player:
        player.draw = lambda number: flat(60, number=number)
        until((tmp_path / "out.mkv").exists)
        player.draw = None
        time.sleep(1)
        for _ in range(2):  # As `timeout` does.
            player.process.send_signal(signal.SIGINT)
            time.sleep(0.005)
        assert player.status() == 130
    assert f"{player.sent} frames" in player.said
    assert len(decoded(tmp_path / "out.mkv")[0]) == player.sent
    with playing(tmp_path, "play", "-", "--no-window", "-o", "-", stdout=subprocess.PIPE) as player:
        player.draw = lambda number: flat(60, number=number)
        player.process.stdout.close()
        assert player.status() == 0


def test_a_closed_terminal_finishes_the_recording(tmp_path):
    unread, errors = os.pipe()
    os.close(unread)
    command = [*BRIGHTENING, "play", "-", "--no-window", "-o", (path := tmp_path / "out.mkv")]
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be running under `nohup`.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors) as process:
        signal.signal(signal.SIGHUP, inherited)
        os.close(errors)
        process.stdin.write(b"YUV4MPEG2 W64 H48\nFRAME\n" + flat(60).to_ndarray().tobytes())
        process.stdin.flush()
        until(path.exists)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 128 + signal.SIGHUP
    assert len(decoded(path)[0]) == 1


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("play absent.mp4", "no file or camera"),
        ("play empty.mp4", "empty"),
        ("play clip.mkv -o clip.mkv --overwrite", "also an input"),
        ("play clip.mkv -o empty.mp4", "exists"),
        ("play clip.mkv -o a.mkv -o ./a.mkv", "twice"),
        ("play clip.mkv -o a.gif", "end its name"),
        ("play clip.mkv -o absent/a.mkv", "does not exist"),
        ("play clip.mkv --size 640x480", "not a camera"),
        ("play clip.mkv --size big", "WIDTHxHEIGHT"),
        ("play clip.mkv --fps nan", "above 0"),
        ("play clip.mkv --no-window --model absent", "no model file"),
        ("play clip.mkv --save-to absent", "not a folder"),
        ("demo -o empty.mp4", ".png"),
        ("bench --seconds 0", "above 0"),
        ("bench --screen", "needs a camera"),
        ("bench --size 9999x9999", "up to"),
    ],
)
def test_bad_arguments_get_one_line_and_change_no_file(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip.mkv", [flat(60)])
    (tmp_path / "empty.mp4").touch()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(StreamSRError, match=complaint):
        CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_with_no_display_the_demo_writes_a_picture_and_play_says_why_not(tmp_path):
    (tmp_path / "stream-sr-demo.png").write_text("mine")
    options = {"cwd": tmp_path, "env": HEADLESS, "capture_output": True, "text": True}
    run = subprocess.run([*REAL, "demo", "--method", "nearest"], check=True, **options)
    path = tmp_path / "stream-sr-demo-2.png"
    assert str(path) in run.stdout
    assert (tmp_path / "stream-sr-demo.png").read_text() == "mine"
    with Image.open(path) as picture:
        assert "method=nearest" in picture.info["Comment"]
        before, after = np.asarray(picture).astype(int)[100:, :960], np.asarray(picture)[100:, -960:]
    assert 0.5 < abs(before - after).mean() < 5
    run = subprocess.run([*REAL, "play", write_clip(tmp_path / "clip.mkv", [flat(60)])], check=False, **options)
    assert (run.returncode, run.stderr) == (
        1,
        "stream-sr: there is no display to open a window on; pass --no-window, and -o FILE to keep the picture.\n",
    )


def test_bench_splits_the_latency_and_the_counter_agrees(tmp_path):
    arguments = "bench", "--size", "320x240", "--seconds", "1", "--json", "--plot", "plot.png"
    report = json.loads(
        subprocess.run([*BRIGHTENING, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
    )
    latency = report["latency_ms"]
    assert {"capture", "queue", "stage: lift", "sink: Y4M to nowhere"} < latency.keys()
    assert all(row["p50"] <= row["p95"] <= row["p99"] <= row["worst"] for row in latency.values())
    assert report["frames"] + report["dropped"] >= 25
    assert latency["whole loop, by the counter"]["worst"] >= latency["arrival to hand-off"]["p50"] > 0
    with Image.open(tmp_path / "plot.png") as plot:
        assert plot.width > 1000


def test_the_counter_tells_the_age_across_its_wrap():
    luma, stamps = np.full((240, 320), 90, np.uint8), [number / 10 for number in range(1010)]
    counter.stamp(luma, 998)
    assert counter.age_seconds(counter.read(luma), stamps, 100.55) == pytest.approx(0.75)


def test_devices_lists_cameras_with_their_modes(monkeypatch, tmp_path):
    from stream_sr.live import cameras

    monkeypatch.setattr(cameras, "list_cameras", lambda: [cameras.Camera(str(tmp_path / "video0"), "[b]Scope")])
    output = CliRunner().invoke(app, ["devices"], catch_exceptions=False).output
    assert "video0: [b]Scope\n      there is no such camera" in output
    assert "GPUs:" in output
