"""Seeking, stopping and resuming, pipes and archives."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pytest import approx
from recordings import COLOUR, beeps, picture, read, stop_after, upscale, write

from stream_sr import StreamSRError
from stream_sr.jobs import journal, segments
from stream_sr.jobs.archive import output_name
from stream_sr.jobs.state import state_folder
from stream_sr.media.clock import FrameClock, ticks
from stream_sr.media.options import Encoding, parse_seconds
from stream_sr.media.reader import Reader
from stream_sr.media.writer import Writer

COMMAND = [sys.executable, "-m", "stream_sr", "upscale", "--method", "bicubic", "--device", "cpu"]
seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(segments, "SEGMENT_FRAMES", 20)
    return tmp_path


def content(frames):
    return [(frame.pts, frame.to_ndarray().tobytes()) for frame in frames]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


# Reading from the middle


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    uneven = [40 * n + 9 * (n % 4) + 3000 * (n > 70) for n in range(130)]
    paths = [write(folder / f"uneven.{suffix}", 130, times_ms=uneven) for suffix in ("mp4", "mkv", "ts")]
    paths += [write(folder / name, 130) for name in ("counted.avi", "bare.h264")]
    paths.append(write(folder / "open_gop.mp4", 130, options={"x264-params": "open-gop=1:b-adapt=0"}))
    paths.append(write(folder / "refresh.mkv", 130, options={"intra-refresh": "1", "bf": "0", "g": "40"}))
    paths.append(
        write(folder / "fields.mpg", 130, codec="mpeg2video", flag="tff", options={"flags": "+ildct", "bf": "2"})
    )
    for suffix in ("ts", "mkv"):
        paths.append(folder / f"twice.{suffix}")
        parts = (
            write(folder / f"part.{suffix}", pictures=[picture(n + first) for n in range(60)]).read_bytes()
            for first in (0, 60)
        )
        paths[-1].write_bytes(b"".join(parts))
    return {path.name: (path, content(Reader(path))) for path in paths}


@seeded
@given(start=st.integers(0, ticks(9)), length=st.integers(1, ticks(2)))
def test_any_stretch_is_the_same_as_when_read_from_the_start(awkward, start, length):
    for name, (path, whole) in awkward.items():
        reader = Reader(path)
        assert len(whole) == {"twice": 120, "fields": 260}.get(path.stem, 130), name
        part = content(reader.between(start, start + length))
        assert part == [frame for frame in whole if start <= frame[0] < start + length], name
        assert not reader.damage, name


@seeded
@given(st.lists(st.none() | st.integers(-9, 9).map(lambda n: n * 4800), max_size=30))
def test_frame_times_rise_whatever_the_file_says(stated):
    clock = FrameClock(4800)
    assert (np.diff([clock.next(time) for time in stated]) >= ticks(0.001)).all()


@seeded
@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 599))
def test_times_are_parsed(hours, minutes, tenths):
    assert parse_seconds(f"{hours}:{minutes:02}:{tenths / 10}") == approx(hours * 3600 + minutes * 60 + tenths / 10)


@seeded
@given(
    place=st.floats(0, 1, exclude_max=True),
    name=st.sampled_from(["uneven.mp4", "uneven.mkv", "uneven.ts", "counted.avi"]),
)
def test_any_ruined_stretch_gives_rising_frames_or_a_clear_error(awkward, place, name):
    path = awkward[name][0]
    data = bytearray(path.read_bytes())
    offset = int(place * len(data))
    data[offset : offset + 200] = np.random.default_rng(offset).bytes(200)
    (ruined := path.with_stem("ruined")).write_bytes(data)
    try:
        assert (np.diff([frame.pts for frame in Reader(ruined)]) > 0).all()
    except StreamSRError as error:
        assert ruined.name in str(error)


# Resuming


@seeded
@given(st.lists(st.binary(min_size=1, max_size=9), min_size=1, max_size=5), st.floats(0, 1), st.sampled_from([0, 99]))
def test_a_journal_cut_at_any_byte_holds_only_whole_records(tmp_path_factory, payloads, kept, zeros):
    folder, packets = tmp_path_factory.mktemp("journal"), [av.Packet(b"\1" + data + b"\1") for data in payloads]
    for number, packet in enumerate(packets):
        packet.pts, packet.duration = number, 1
    appender = journal.Appender(folder, 0, 0)
    appender.append(packets)
    appender.close()
    path = folder / "0.part"
    records, size = list(journal.read(path)), round(kept * path.stat().st_size)
    assert [record.data for record in records] == list(map(bytes, packets))
    path.write_bytes(path.read_bytes()[:size] + bytes(zeros))  # A power cut can leave zeros.
    assert list(journal.read(path)) == [record for record in records if record.end <= size]


@pytest.mark.parametrize("frames", [1, 20, 33, 50])
@pytest.mark.parametrize("output", ["out.mp4", "out.webm"])
def test_a_stopped_job_carries_on_without_redoing_a_frame(here, monkeypatch, frames, output):
    times = [40 * n + 2000 * (n >= 45) for n in range(50)]
    write("in.mkv", 50, times_ms=times, sound="aac", beep=1.5)
    saved, threads = stop_after(monkeypatch, frames), threading.active_count()
    assert upscale("in.mkv", output) == 130
    assert not (here / output).exists() and threading.active_count() == threads
    assert upscale("in.mkv", output) == 0
    video = read(output)
    assert video.numbers == list(range(50))
    assert video.times == approx(saved, abs=0.001) and saved == approx(np.array(times) / 1000)
    assert beeps(output) == approx([1.5], abs=0.03)
    assert sorted(path.name for path in here.iterdir()) == ["in.mkv", output]


def test_fusion_shows_no_seam_at_a_segment_or_a_resume(here, monkeypatch):
    noise = np.random.default_rng(0).normal(0, 4, (45, 48, 64, 1))
    write(
        "in.mkv",
        pictures=[(picture(0, shift=n) + noise[n]).clip(0, 255).astype(np.uint8) for n in range(45)],
        codec="ffv1",
    )
    stop_after(monkeypatch, 31)
    assert [upscale("in.mkv", "pieces.mkv", ["--lossless"], method="fusion") for _ in range(2)] == [130, 0]
    monkeypatch.setattr(segments, "SEGMENT_FRAMES", 600)
    assert upscale("in.mkv", "whole.mkv", ["--lossless"], method="fusion") == 0
    pieces, whole = (
        np.array([f.to_ndarray()[:96] for f in read(name).frames], float) for name in ("pieces.mkv", "whole.mkv")
    )
    # Half a level is about what rounding to 8 bits changes.
    assert np.sqrt(((pieces - whole) ** 2).mean((1, 2))).max() < 0.5


@pytest.mark.parametrize("change", ["input", "settings", "version"])
def test_saved_work_is_not_used_after_a_change(here, monkeypatch, change):
    write("in.mkv", 30)
    saved = stop_after(monkeypatch, 10)
    assert upscale("in.mkv", "out.mp4") == 130
    first = 100 * (change == "input")
    if change == "input":
        write("in.mkv", pictures=[picture(first + n) for n in range(30)])
    if change == "version":
        monkeypatch.setattr(journal, "FORMAT_VERSION", journal.FORMAT_VERSION + 1)
    assert upscale("in.mkv", "out.mp4", ["--crf", "30"] * (change == "settings")) == 0
    assert (len(saved), read("out.mp4").numbers) == (40, list(range(first, first + 30)))
    assert not state_folder(here / "out.mp4").exists()


def test_damage_met_before_a_stop_is_still_reported(here, monkeypatch):
    data = bytearray(write(here / "in.avi", 90, codec="mjpeg", format="yuvj420p").read_bytes())
    with av.open("in.avi") as file:
        packet = list(file.demux())[3]
    data[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    (here / "in.avi").write_bytes(data)
    stop_after(monkeypatch, 80)
    assert [upscale("in.avi", "out.mp4") for _ in range(2)] == [130, 3]


def test_saved_work_that_has_rotted_is_redone(here, monkeypatch):
    write("in.mkv", 50)
    stop_after(monkeypatch, 45)
    assert upscale("in.mkv", "out.mp4") == 130
    (done,) = here.glob(".out*/*/0.done")
    done.write_bytes(done.read_bytes()[:-300] + bytes(300))
    assert [upscale("in.mkv", "out.mp4") for _ in range(2)] == [1, 0]
    assert read("out.mp4").numbers == list(range(50))


def test_two_commands_never_write_one_output(here, capsys):
    write("in.mkv", 2)
    with FileLock(state_folder(here / "out.mp4") / "lock"):
        assert upscale("in.mkv", "out.mp4") == 1
    assert "another stream-sr" in capsys.readouterr().err


def test_killed_and_interrupted_jobs_give_the_same_frames_and_times(here):
    write("in.mp4", pictures=[picture(n % 256) for n in range(250)] * 4, options={"g": "50"})
    assert upscale("in.mp4", "whole.mkv", ["--lossless"]) == 0
    saved = 0
    for stop, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        with subprocess.Popen([*COMMAND, "in.mp4", "-o", "out.mkv", "--lossless"], stderr=subprocess.PIPE) as job:
            saved += 200_000
            wait_for(lambda saved=saved: saved_bytes(here) > saved)
            job.send_signal(stop)
            assert b"Traceback" not in job.communicate(timeout=60)[1]
        assert job.returncode == status and not (here / "out.mkv").exists()
    assert subprocess.run([*COMMAND, "in.mp4", "-o", "out.mkv", "--lossless"], timeout=200).returncode == 0
    assert content(read("out.mkv").frames) == content(read("whole.mkv").frames)


def saved_bytes(folder):
    try:
        return sum(path.stat().st_size for path in folder.glob(".out*/*/*"))
    except FileNotFoundError:  # A segment was renamed.
        return 0


@pytest.mark.parametrize("share", [0.2, 0.8], ids=["while upscaling", "while joining"])
def test_a_full_disk_loses_nothing(here, capsys, share):
    """The kernel refuses writes past a size, in the middle of one, as it does on a full disk. That needs no mount."""
    write("in.mkv", 50, sound="aac")
    assert upscale("in.mkv", "whole.mkv", ["--lossless"]) == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * os.path.getsize("whole.mkv")), limits[1]))  # noqa: PTH202
    try:
        status = upscale("in.mkv", "out.mkv", ["--lossless"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 1 and "cannot write out.mkv" in line and "carries on" in line and not (here / "out.mkv").exists()
    assert upscale("in.mkv", "out.mkv", ["--lossless"]) == 0
    assert "carrying on" in capsys.readouterr().err
    assert content(read("out.mkv").frames) == content(read("whole.mkv").frames)


# Pipes


def test_a_pipe_keeps_every_frame_and_its_colours(here):
    wide = [picture(n, (320, 240)).repeat(2, 1) for n in range(20)]  # Doubled, it would be taken for BT.709.
    source = write(here / "in.y4m", pictures=wide, codec="rawvideo", matrix=None)
    done = subprocess.run([*COMMAND, "-", "-o", "-"], input=source.read_bytes(), capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    (here / "out.y4m").write_bytes(done.stdout)
    video = read("out.y4m")._replace(frames=list(Reader("out.y4m")))
    assert (video.numbers, video.colour) == (list(range(20)), approx(COLOUR, abs=5))


def test_ctrl_c_ends_a_job_that_waits_on_a_silent_pipe(here):
    source = write(here / "in.y4m", 30, codec="rawvideo")
    with subprocess.Popen([*COMMAND, "-", "-o", "out.mkv"], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdin.write(source.read_bytes())
        job.stdin.flush()
        wait_for(lambda: any(here.glob(".out*")))
        job.send_signal(signal.SIGINT)
        assert job.wait(30) == -signal.SIGINT and b"Traceback" not in job.stderr.read()
    assert list(here.iterdir()) == [source]


def test_writer_leaves_its_frames_alone_and_times_those_without(here):
    frames = [av.VideoFrame.from_ndarray(picture(n), format="rgb24") for n in range(3)]
    with Writer(Path("out.mp4"), description="enhanced", rate=Fraction(10)) as writer:
        for frame in frames:
            writer.write(frame)
    video = read("out.mp4")
    assert (video.numbers, video.times, video.tags["comment"]) == ([0, 1, 2], approx([0, 0.1, 0.2]), "enhanced")
    assert [frame.pts for frame in frames] == [None] * 3


# Archives


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_a_tree_is_mirrored_and_a_bad_file_stops_nothing(here, capsys):
    (here / "in/day 2").mkdir(parents=True)
    for number, name in enumerate(["a.avi", "a.mp4", "a.avi.mp4", "day 2/b.MKV"]):
        write(here / "in" / name, pictures=[picture(number)])
    Image.fromarray(picture(4)).save("in/day 2/c.jpg")
    (here / "in/[red]0\nbad.mp4").write_bytes(b"junk")
    (here / "in/notes.txt").write_text("notes")
    outputs = ["a.avi.mp4", "a.mp4", "a.avi.mp4.mp4", "day 2/b.MKV", "day 2/c.jpg.png"]

    for summary in ("5 upscaled, 1 not video", "0 upscaled, 1 not video, 5 already done"):
        assert upscale("in", "in/large") == 1
        assert listing(here / "in/large") == sorted(outputs)
        assert [read(here / "in/large" / name).numbers for name in outputs] == [[0], [1], [2], [3], [4]]
        assert capsys.readouterr().err.splitlines()[-2:] == [
            r"stream-sr: failed: in/[red]0\nbad.mp4",
            f"stream-sr: {summary}, 0 damaged, 1 failed.",
        ]


@pytest.mark.parametrize("change", ["input", "settings", "output"])
def test_only_an_output_of_this_input_and_these_settings_is_skipped(here, change):
    (here / "in").mkdir()
    write("in/a.mp4", 1), write("in/b.mp4", 1)
    assert upscale("in", "out") == 0
    options = ["--scale", "3"] * (change == "settings")
    if change != "settings":
        write("in/a.mp4" if change == "input" else "out/a.mp4", 2)
    before, untouched = (here / "out/a.mp4").read_bytes(), (here / "out/b.mp4").stat().st_mtime_ns
    assert upscale("in", "out", options) == 1 and (here / "out/a.mp4").read_bytes() == before
    assert upscale("in", "out", [*options, "--overwrite"]) == 0 and (here / "out/a.mp4").read_bytes() != before
    assert ((here / "out/b.mp4").stat().st_mtime_ns == untouched) == (change != "settings")


def test_inputs_of_one_name_stay_apart_and_damage_sets_the_status(here):
    for folder in ("x", "y"):
        (here / folder).mkdir()
        write(here / folder / "a.mkv", options={"g": "1"})
    os.truncate("y/a.mkv", (here / "y/a.mkv").stat().st_size // 2)
    assert upscale("x/a.mkv", "y/a.mkv", "out") == 3
    assert listing(here / "out") == ["x/a.mkv", "y/a.mkv"]


def test_an_output_never_lands_on_another_input(here):
    (here / "raw/raw").mkdir(parents=True)
    original = write(here / "raw/a.mp4", 1).read_bytes()
    write("raw/raw/a.mp4", 2)
    assert upscale("raw", ".", ["--overwrite"]) == 1
    assert upscale("raw", "raw", ["--overwrite"]) == 1
    assert (here / "raw/a.mp4").read_bytes() == original


@seeded
@given(
    st.sets(st.lists(st.sampled_from([".avi", ".mp4", ".mkv", ".jpg", ".png", ".v2"]), max_size=2).map("".join)),
    st.booleans(),
)
def test_no_two_recordings_share_an_output_name(middles, lossless):
    names = [f"a{middle}{last}" for middle in middles for last in (".avi", ".mp4", ".mkv", ".jpg", ".png")]
    assert len({output_name(name, Encoding(lossless=lossless)) for name in names}) == len(names)
