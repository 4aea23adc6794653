import io
import os
import threading
import time
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from live_rig import Brightener, Collector, Scripted, decoded, flat, level_of, until, write_clip

from stream_sr import Upscaler
from stream_sr.errors import ModelError, StreamSRError
from stream_sr.live import enhancer, recorder, y4m
from stream_sr.live import session as session_module
from stream_sr.live.broadcast import Broadcast
from stream_sr.live.deinterlace import Deinterlacer
from stream_sr.live.enhancer import Enhancer
from stream_sr.live.generated import GeneratedFeed
from stream_sr.live.picture import PLAIN, Canvas, Converter, Geometry, Picture, Region, Timing, planes
from stream_sr.live.recorder import Recorder
from stream_sr.live.replay import Replay
from stream_sr.live.session import Session
from stream_sr.live.sinks import Y4mSink
from stream_sr.live.snapshot import to_image
from stream_sr.live.view import View, region_for
from stream_sr.settings import Settings


class Rig:
    def __init__(self, *sinks, pinned=True, options=None):
        self.source, self.collector = Scripted(), Collector()
        self.session = Session(self.source, Enhancer(options or Settings(), pinned=pinned))
        for sink in (*sinks, self.collector):
            self.session.add(sink)
        self.session.start()

    def show(self, frame, *details):
        """Send a frame and wait for its picture."""
        before = len(self.collector.pictures)
        self.source.send(frame, *details)
        return until(lambda: self.collector.pictures[before:])[0]

    def ready(self):
        until(lambda: not self.session.enhancer.preparing)
        return self


@pytest.fixture
def built(monkeypatch):
    """The stand-in upscalers, as they are made."""
    made = []
    monkeypatch.setattr(enhancer, "build", lambda options: made.append(Brightener(options)) or made[-1])
    return made


def test_the_real_upscaler_gives_the_same_pictures_live_with_repeats_as_it_does_without():
    frames = [GeneratedFeed(64, 48).frame(number) for number in range(5)]
    rig, upscaler = Rig(), Upscaler()
    until(lambda: not rig.session.enhancer.preparing, 600)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "stream_sr.live.session.STALE_SECONDS", 1e6
        )  # However loaded the machine, this is one run of frames.
        shown = [[rig.show(frame).large.to_ndarray() for _ in range(2)] for frame in frames]
    for frame, results in zip(frames, shown, strict=True):
        np.testing.assert_array_equal(results, [upscaler(frame).to_ndarray()] * 2)
    rig.session.close()


def test_the_plain_picture_shows_while_the_upscaler_loads(monkeypatch):
    loaded = threading.Event()
    monkeypatch.setattr(enhancer, "build", lambda options: loaded.wait() and Brightener(options))
    rig = Rig()
    picture = rig.show(flat(50))
    assert (picture.level, picture.large.width, level_of(picture.large)) == (PLAIN, 128, 50)
    loaded.set()
    picture = rig.ready().show(flat(51))
    assert (picture.level, level_of(picture.large)) == ("balanced", 91)
    rig.session.close()


def test_a_stage_that_fails_gives_the_plain_picture_and_is_tried_again(built):
    rig = Rig().ready()
    built[0].calls = None  # Its next call raises.
    picture = rig.show(flat(50))
    assert (picture.level, level_of(picture.large)) == (PLAIN, 50)
    assert "balanced failed" in rig.session.notices()[0]
    until(lambda: rig.show(flat(50)).level == "balanced")
    assert not rig.session.notices()
    rig.session.close()


def test_a_level_that_fails_its_trial_leaves_the_picture_to_one_that_works(monkeypatch):
    monkeypatch.setattr(enhancer, "build", lambda options: Brightener(options) if options.preset == "fast" else 1 / 0)
    monkeypatch.setattr(enhancer, "MOST_DEBT_SECONDS", 1e6)
    rig = Rig(pinned=False).ready()
    assert rig.show(flat(50)).level == "fast"
    rig.session.enhancer.choose("quality")
    until(lambda: rig.show(flat(51)) and "quality failed" in rig.session.notices()[0])
    assert rig.ready().show(flat(52)).level == "fast"
    rig.session.close()


def test_sharpening_is_warmed_up_for_a_preset_that_starts_without_it(monkeypatch):
    class Noting(Brightener):
        def __call__(self, frame, siting=None):
            strengths.append(self.sharpen)
            return super().__call__(frame)

    strengths = []
    monkeypatch.setattr(enhancer, "build", Noting)
    rig = Rig(options=Settings(preset="fast")).ready()
    assert any(strengths)
    assert level_of(rig.show(flat(50)).large) == 70
    rig.session.close()


def test_a_recording_waits_at_its_first_picture_until_it_can_be_enhanced(monkeypatch, tmp_path):
    loaded, collector, path = threading.Event(), Collector(), tmp_path / "out.mkv"
    monkeypatch.setattr(enhancer, "build", lambda options: loaded.wait() and Brightener(options))
    replay = Replay(write_clip(tmp_path / "clip.mkv", [flat(50), flat(60)]))
    session = Session(replay, Enhancer(Settings(), pinned=True))
    session.add(collector)
    session.add(Recorder(path, scale=2, description=str))
    session.start()
    until(lambda: collector.pictures)
    time.sleep(0.6)
    loaded.set()
    until(lambda: not session.attend())
    session.close()
    assert [picture.level for picture in collector.pictures] == [PLAIN, "balanced"]
    assert [frame.time for frame in decoded(path)[0]] == pytest.approx([0, 0.04])


def test_a_terminal_that_is_held_up_does_not_hold_up_the_window(built, monkeypatch):
    released, said = threading.Event(), []
    monkeypatch.setattr(session_module, "say", lambda line: said.append((line, released.wait(60))))
    rig = Rig()
    rig.source.trouble = "lost"
    assert rig.session.attend()
    released.set()
    assert until(lambda: said) == [("lost", True)]
    rig.session.close()


def test_a_loopback_device_gets_the_colour_that_its_readers_assume(monkeypatch):
    rgb, sent = av.VideoFrame.from_ndarray(np.full((16, 16, 3), (230, 60, 20), np.uint8)), io.BytesIO()
    monkeypatch.setattr(Enhancer, "_try", lambda *_: None)  # So the picture stays plain.
    monkeypatch.setattr(Broadcast, "_send", lambda self: self._feed(sent))
    monkeypatch.setattr("stream_sr.live.broadcast.STALE_SECONDS", 1e6)
    rig = Rig(Broadcast("/dev/video9", alarm=lambda _: None, description=str))
    until(rig.show(rgb.reformat(format="yuv420p", dst_colorspace="itu709", dst_color_range="JPEG")).timing.handed.keys)
    rig.session.close()
    ((_, frame),) = y4m.read(io.BytesIO(sent.getvalue().partition(b"\n")[2]))
    assumed = frame.to_ndarray(format="rgb24", src_colorspace="itu601", src_color_range="MPEG")
    np.testing.assert_allclose(assumed[8, 8], (230, 60, 20), atol=4)


def test_a_bad_model_ends_the_session(monkeypatch):
    def refuse(options):
        raise ModelError("damaged")

    monkeypatch.setattr(enhancer, "build", refuse)
    session = Rig().ready().session
    assert not session.attend()
    with pytest.raises(ModelError):
        session.close()


@pytest.mark.parametrize("pinned", [False, True])
def test_it_steps_down_and_back_up_unless_a_preset_was_named(monkeypatch, pinned):
    now, cost = [0.0], {"balanced": 0.02, "fast": 0.005}

    class Costly(Brightener):
        def __call__(self, frame, siting=None):
            now[0] += cost[self.settings.preset]
            return super().__call__(frame)

    def levels_over(seconds):
        levels, end = [], now[0] + seconds
        while now[0] < end:
            at = now[0]
            picture = Picture(source=frame, geometry=Geometry(), seconds=at, fresh=at, timing=Timing(arrived=at))
            levels.append(governed(picture).level)
            now[0] = max(now[0], at + 1 / 30)
        return levels

    def at_once(name, job):
        job()
        return SimpleNamespace(is_alive=lambda: False)

    monkeypatch.setattr(enhancer, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(enhancer, "Worker", at_once)
    monkeypatch.setattr(enhancer, "build", Costly)
    governed, frame = Enhancer(Settings(), pinned=pinned), Converter().planar(flat(50, (8, 8)))
    levels_over(0.2)
    cost["balanced"] = 1.0
    levels_over(0.5)  # One long stall is forgiven.
    cost["balanced"] = 0.02
    assert set(levels_over(1)) == {"balanced"}
    for balanced, fast, expected in [
        (0.06, 0.005, "fast"),
        (0.2, 0.06, PLAIN),
        (0.2, 0.01, "fast"),
        (0.02, 0.01, "balanced"),
    ]:
        stepping_down = balanced > cost["balanced"]
        cost.update(balanced=balanced, fast=fast)
        levels_over(1.5 if stepping_down else 35)
        assert set(levels_over(2)) == {"balanced" if pinned else expected}
        assert (governed.notice is not None) == (not pinned and expected != "balanced")


@pytest.mark.parametrize(("alone", "expected"), [(0.024, "balanced"), (0.030, "fast")])
def test_a_trial_is_not_charged_for_the_live_frames_that_run_beside_it(monkeypatch, alone, expected):
    now, trials, frame = [0.0], [], Converter().planar(flat(50, (8, 8)))

    class Sharing(Brightener):
        def __call__(self, frame, siting=None):
            if self.settings.preset == "fast":
                now[0] += 0.018  # 9 ms of work, at half speed.
            elif trials and governed.changes:
                show()
                now[0] += alone - 0.009
            else:
                now[0] += 0.02 if governed.changes else 1
            return super().__call__(frame)

    def show():
        at = now[0]
        return governed(Picture(source=frame, geometry=Geometry(), seconds=at, fresh=at, timing=Timing(arrived=at)))

    def later(name, job):
        trials.append(job)
        return SimpleNamespace(is_alive=lambda: bool(trials))

    monkeypatch.setattr(enhancer, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(enhancer, "Worker", later)
    monkeypatch.setattr(enhancer, "build", Sharing)
    governed, levels = Enhancer(Settings(), pinned=False), []
    for _ in range(2):
        now[0] += 100
        levels.append(show().level)
        trials[0]()
        trials.clear()
    assert [*levels, show().level] == [PLAIN, "fast", expected]


def test_each_way_of_not_being_live_raises_its_alarm(built):
    rig = Rig().ready()
    session = rig.session
    assert session.alarm(None) == "NO SIGNAL"
    first = rig.show(flat(50))
    until(lambda: session.alarm(first) == "NO SIGNAL")
    assert time.perf_counter() - first.fresh > 0.5
    until(lambda: session.alarm(rig.show(flat(50))) == "PICTURE FROZEN")
    numbers = iter(range(10**6))
    until(lambda: session.alarm(rig.show(flat(50, number=next(numbers) + 1))) is None)
    until(lambda: rig.show(flat(60, number=next(numbers))) and session.alarm(first) == "PICTURE DELAYED")
    session.close()


def test_history_is_dropped_after_a_gap_and_only_the_region_is_enhanced(built):
    rig = Rig().ready()
    rig.show(flat(50))
    time.sleep(0.6)
    built[0].calls.clear()
    rig.show(flat(51))
    rig.session.enhancer.region = Region(8, 16, 32, 24)
    picture = rig.show(flat(52))
    assert built[0].calls == ["reset", (64, 48), "reset", (32, 24)]
    assert (picture.large.width, picture.large.height) == (64, 48)
    rig.session.close()


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".mov"])
def test_a_recording_holds_every_frame_whole_and_at_its_time(built, tmp_path, suffix):
    path, stalled, resume = tmp_path / f"out{suffix}", threading.Event(), threading.Event()
    rig = Rig(Recorder(path, scale=2, description=lambda: "enhanced by a test")).ready()
    rig.show(flat(50), 10.0)
    built[0].contribution = lambda: stalled.set() or (resume.wait() and None)
    rig.session.enhancer.mapping = True
    rig.source.send(flat(60), 10.04)
    stalled.wait()
    for level, seconds in [(70, 10.08), (80, 10.2), (90, 10.24)]:
        rig.source.send(flat(level), seconds)
    until(lambda: rig.session.dropped == 2)
    resume.set()
    until(lambda: len(rig.collector.pictures) == 3)
    rig.session.enhancer.region = Region(0, 0, 16, 16)
    rig.show(flat(100), 10.28)
    rig.session.close()
    frames, tags = decoded(path)
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.08, 0.2, 0.24, 0.28], abs=0.001)
    assert [level_of(frame) for frame in frames] == pytest.approx([90, 100, 70, 80, 130, 100], abs=1)
    assert {(frame.width, frame.height) for frame in frames} == {(128, 96)}
    assert "enhanced by a test" in tags["comment"].lower()


def test_a_stalled_disk_and_a_stalled_reader_delay_nothing_and_the_loss_is_reported(built, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_BACKLOG_BYTES", 2_000_000)
    monkeypatch.setattr(recorder, "STALLED_SECONDS", 0.1)
    os.mkfifo(path := tmp_path / "out.mkv")  # Opening it waits for a reader.
    unread, written = os.pipe()
    rig = Rig(Recorder(path, scale=2, description=str, overwrite=True), Y4mSink(os.fdopen(written, "wb"))).ready()
    for number in range(20):
        assert level_of(rig.show(flat(50 + number, (320, 240))).large) == 90 + number
    assert "LOSING FRAMES" in rig.session.notices()[0]
    rig.session.stopping = True
    with pytest.raises(StreamSRError, match="lacks about 20 frames"):
        rig.session.close()
    os.close(unread)
    path.read_bytes()


def test_a_full_disk_is_reported_and_the_picture_carries_on(built, tmp_path):
    (path := tmp_path / "out.mkv").symlink_to("/dev/full")
    rig = Rig(Recorder(path, scale=2, description=str, overwrite=True)).ready()
    until(lambda: rig.show(flat(50)) and rig.session.notices())
    assert rig.session.attend()
    with pytest.raises(StreamSRError, match="No space left"):
        rig.session.close()


def test_a_change_of_size_and_format_carries_on_between_bars(built, tmp_path):
    sink = Y4mSink((path := tmp_path / "out.y4m").open("wb"))
    rig = Rig(sink).ready()
    for frame in (flat(50), flat(800, (24, 48), chroma=(512, 512), format="yuv444p10le")):
        handed = rig.show(frame).timing.handed
        until(handed.keys)
    rig.session.close()
    (_, second), _ = decoded(path)
    assert (second.width, second.height, second.format.name) == (128, 96, "yuv420p")
    np.testing.assert_allclose(planes(second)[0][48, [0, 36, 44, 84, 92]], [16, 16, 200, 200, 16], atol=1)


@pytest.mark.parametrize("format", ["yuv420p", "yuv422p10le", "gray", "gray16le"])
@pytest.mark.parametrize("size", [(1, 1), (33, 9)], ids=str)
def test_tiny_odd_and_grey_frames_reach_every_output(built, tmp_path, size, format):
    paths = tmp_path / "out.mkv", tmp_path / "out.y4m"
    sinks = Recorder(paths[0], scale=3, description=str), Y4mSink(paths[1].open("wb"))
    rig = Rig(*sinks, options=Settings(scale=3))
    for level, other in [(50, size), (60, size), (70, (20, 11))]:
        until(rig.show(flat(level, other, format=format), None, "bff").timing.handed.keys)
        until(lambda: not len(sinks[1].ring))
    rig.session.close()
    for path in paths:
        frames, _ = decoded(path)
        assert len(frames) == 3
        assert frames[0].width - 3 * size[0] in (0, 1)


@pytest.mark.parametrize("format", ["yuyv422", "nv12", "yuvj422p", "bgr24", "rgb48le", "yuv420p10le"])
def test_any_camera_format_keeps_its_colour(format):
    rgb = av.VideoFrame.from_ndarray(np.full((16, 16, 3), (200, 60, 90), np.uint8))
    yuv = {"dst_colorspace": "itu601", "dst_color_range": "JPEG" if "j" in format else "MPEG"}
    frame = Converter().planar(rgb.reformat(format=format, **({} if av.VideoFormat(format).is_rgb else yuv)))
    assert y4m.parse_header(bytes(y4m.Header(16, 16, frame.format.name, 0, Geometry()))).format == frame.format.name
    other = Converter().planar(flat(50, (16, 16)))
    other.colorspace = 9
    for result in (frame, Canvas(other, 1).fit(frame, 1)):
        np.testing.assert_allclose(to_image(result).getpixel((8, 8)), (200, 60, 90), atol=3)


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_deinterlacing_shows_the_later_field_at_once_and_keeps_still_detail(order):
    def moment(tick):
        luma = np.full((48, 64), 40, np.uint8)
        luma[:, 4 * tick : 4 * tick + 8] = 200
        luma[::2, 56:] = 120  # Still, and finer than one field can hold.
        return luma

    deinterlace, later = Deinterlacer(), int(order == "tff")
    for tick in (0, 2, 4):
        frame = Converter().planar(flat(0))
        planes(frame)[0][:] = moment(tick)
        planes(frame)[0][later::2] = moment(tick + 1)[later::2]
        result = deinterlace(frame, order)
    np.testing.assert_array_equal(planes(result)[0], moment(5))


@settings(derandomize=True, deadline=None)
@given(
    size=st.tuples(st.integers(1, 2000), st.integers(1, 2000)),
    window=st.tuples(st.integers(1, 3000), st.integers(1, 3000)),
    view=st.builds(View, st.floats(1, 16), st.floats(-1, 2), st.floats(-1, 2)),
)
def test_the_view_stays_inside_the_picture_and_keeps_its_shape(size, window, view):
    whole = Region(0, 0, *size)
    visible, (_, _, width, height) = view.lay_out(whole, 1.5 * size[0] / size[1], window)
    region = region_for(visible, whole, None)
    assert whole.holds(region)
    assert region.holds(visible)
    assert region.left % 4 == region.top % 4 == 0
    assert width / visible.width == pytest.approx(1.5 * height / visible.height)
