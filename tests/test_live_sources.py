import errno
import io
import itertools
import time
from contextlib import nullcontext
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from live_rig import flat, level_of, write_clip

from stream_sr.errors import StreamSRError
from stream_sr.live import addresses, cameras, sound, sources, y4m
from stream_sr.live.cameras import Camera, Mode
from stream_sr.live.picture import Geometry, planes
from stream_sr.live.replay import Replay
from stream_sr.live.sources import CameraFeed

CAMERA = Camera("/dev/video0", "Scope")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 9)),
    format=st.sampled_from(["yuv420p", "yuv422p", "yuv444p", "gray", "gray16le", "yuv420p10le", "yuv444p12le"]),
)
def test_y4m_is_read_back_the_same_by_us_and_by_ffmpeg(size, format):
    frame, pipe = av.VideoFrame(*size, format), io.BytesIO()
    for plane in planes(frame):
        plane[:] = np.random.default_rng(0).integers(0, 256, plane.shape)
    header = y4m.Header(*size, format, 2, Geometry(rate=Fraction(30000, 1001), pixel_aspect=Fraction(16, 15)))
    pipe.write(bytes(header))
    y4m.write(pipe, frame)
    ((our_header, ours),) = y4m.read(io.BytesIO(pipe.getvalue() + b"FRAME\n"))  # The second is cut short.
    with av.open(io.BytesIO(pipe.getvalue())) as container:
        (theirs,) = container.decode(video=0)
    assert our_header == header
    assert (theirs.format.name, theirs.color_range) == (format, 2)
    for written, *read in zip(planes(frame), planes(ours), planes(theirs), strict=True):
        np.testing.assert_array_equal(read, [written] * 2)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "not a Y4M"),
        (b"\x00\x01 text", "not a Y4M"),
        (b"YUV4MPEG2 W2\n", "damaged"),
        (b"YUV4MPEG2 W2 H2 Fx\n", "damaged"),
        (b"YUV4MPEG2 W0 H2\n", "pixels"),
        (b"YUV4MPEG2 W99999 H99999\n", "pixels"),
        (b"YUV4MPEG2 W2 H2 C444alpha\n", "kind"),
        (b"YUV4MPEG2 W2 H2 C411p10\n", "kind"),
        (b"YUV4MPEG2 W2 H2\nFRAME\n12345678\n", "damaged"),
    ],
)
def test_bad_y4m_gets_a_clear_error(data, complaint):
    with pytest.raises(StreamSRError, match=complaint):
        list(y4m.read(io.BytesIO(data)))


@settings(derandomize=True, deadline=None)
@given(
    junk=st.text("@:/?#&;%= x", max_size=4),
    form=st.sampled_from(
        ["rtsp://u:{}@host:1/a", "http://host/a?pw={}", "rtsp://host/pw={}", "u:{}@host/a", "host:1?pw={}"]
    ),
)
def test_no_part_of_a_password_is_shown(junk, form):
    assert "SECRET" not in addresses.public_name(form.format(f"SECRET{junk}SECRET"))


@pytest.mark.parametrize(
    ("driver", "format", "address", "extra"),
    [
        ("v4l2", "mjpeg", "A", {"input_format": "mjpeg"}),
        ("v4l2", "yuyv", "A", {"input_format": "yuyv422"}),
        ("avfoundation", "yuyv", "A:none", {"pixel_format": "yuyv422"}),
        ("dshow", "yuyv", "video=A", {"pixel_format": "yuyv422", "rtbufsize": "32M"}),
    ],
)
def test_camera_options_are_those_of_the_ffmpeg_manual(monkeypatch, driver, format, address, extra):
    monkeypatch.setattr(cameras, "DRIVER", driver)
    request = cameras.request(Camera("A", "Scope"), Mode(size="640x480", fps=29.97, format=format))
    assert request == (address, {"video_size": "640x480", "framerate": "29.97", **extra})


def test_cameras_are_found_by_name_but_never_guessed(monkeypatch):
    monkeypatch.setattr(cameras, "list_cameras", lambda: [Camera("a", "USB Scope"), Camera("b", "USB Webcam")])
    assert cameras.find_camera("scope").address == "a"
    assert cameras.find_camera("clip.mp4") is None
    with pytest.raises(StreamSRError, match="2 cameras"):
        cameras.find_camera("usb")


@pytest.mark.parametrize(
    ("driver", "devices", "expected"),
    [
        ("v4l2", [("10", "Card", []), ("1", "Scope", []), ("2", "Webcam", []), ("0", "Scope", [])], ["0", "2", "10"]),
        ("avfoundation", [("0", "A", ["video"]), ("1", "Capture screen 0", ["video"]), ("0", "B", ["audio"])], ["0"]),
    ],
)
def test_only_cameras_are_listed(monkeypatch, driver, devices, expected):
    def listing(path, **_):
        raise av.FFmpegError(errno.ENOTTY, "metadata") if path == "1" else av.ExitError(0, "listed")

    monkeypatch.setattr(cameras, "DRIVER", driver)
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: [av.DeviceInfo(*d[:2], False, d[2]) for d in devices])
    monkeypatch.setattr(av, "open", listing)
    assert [camera.address for camera in cameras.list_cameras()] == expected


@pytest.mark.parametrize(
    ("earlier", "now", "expected"),
    [
        ("0=scope 1=webcam", "0=scope 1=webcam", "0"),
        ("0=scope 1=webcam", "0=webcam", None),
        ("0=scope 1=webcam", "0=webcam 1=scope", "1"),
        ("0=scope 1=scope", "0=scope", None),
        ("0=scope 1=scope", "1=scope 2=scope", "2"),
        ("0=scope 1=scope", "2=scope 3=scope", None),
        ("1=webcam", "", "0"),
    ],
)
def test_no_other_camera_takes_the_place_of_a_lost_one(monkeypatch, earlier, now, expected):
    lists = ([Camera(*word.split("=")) for word in words.split()] for words in (earlier, now))
    monkeypatch.setattr(cameras, "list_cameras", lambda: next(lists))
    monkeypatch.setattr(cameras, "DRIVER", "v4l2")
    monkeypatch.setattr(av, "open", lambda address, *_, **__: address)
    feed = CameraFeed(Camera("0", "0"), Mode())
    assert feed.connect() == "0"
    feed.patient = True  # As it is once it has opened.
    with nullcontext() if expected else pytest.raises(av.FFmpegError):
        assert feed.connect() == expected


def test_the_drivers_packets_are_freed_before_an_unplugged_camera_is_closed():
    class Mapped(bytes):
        size, pts, dts, is_keyframe = 4, 0, 0, True

        def __del__(self):
            freed.append(True)

    def demux(video):
        yield Mapped(4)
        av.error.err_check(-errno.ENODEV)

    freed = []
    with pytest.raises(av.FFmpegError) as raised:
        list(CameraFeed(CAMERA, Mode()).packets(SimpleNamespace(demux=demux)))
    assert raised.tb and freed


def test_a_camera_that_only_ever_says_not_yet_is_reconnected(monkeypatch):
    monkeypatch.setattr(sources, "TIMEOUT_SECONDS", (5, 0.02))
    silent = SimpleNamespace(demux=lambda video: av.error.err_check(-errno.EAGAIN))
    assert list(CameraFeed(CAMERA, Mode()).packets(silent)) == []


def test_modes_are_read_from_each_drivers_log():
    log = (
        "Raw       :     yuyv422 :           YUYV 4:2:2 : 640x480 320x240\n"
        "Compressed:       mjpeg :          Motion-JPEG : 1280x720\n"
        "Selected video size (1x1) is not supported by the device.\nSupported modes:\n  640x480@[15.0 30.0]fps\n"
        ' Pin "Capture"\n  vcodec=mjpeg  min s=640x480 fps=5 max s=640x480 fps=30\n'
    )
    assert cameras.modes_in(log) == [
        "yuyv422: 640x480 320x240",
        "mjpeg: 1280x720",
        "640x480@[15.0 30.0]fps",
        "vcodec=mjpeg min s=640x480 fps=5 max s=640x480 fps=30",
    ]


@pytest.mark.parametrize(
    ("number", "words"), [(errno.EBUSY, "busy"), (errno.EACCES, "permission"), (errno.ENOENT, "no such camera")]
)
def test_each_camera_fault_has_its_own_line(monkeypatch, number, words):
    monkeypatch.setattr(CameraFeed, "connect", lambda self: av.error.err_check(-number))
    with pytest.raises(StreamSRError, match=f"camera Scope: .*{words}"):
        next(CameraFeed(CAMERA, Mode()).arrivals())


def test_a_camera_that_is_unplugged_comes_back_at_another_size(monkeypatch):
    def connect(self):
        troubles.append(self.trouble)
        size = next(plugged) or av.error.err_check(-errno.ENODEV)
        return av.open(
            io.BytesIO(bytes(3 * 1024)), format="rawvideo", options={"video_size": size, "pixel_format": "yuyv422"}
        )

    plugged, troubles = iter(["32x16", None, "16x32"]), []
    monkeypatch.setattr(CameraFeed, "connect", connect)
    feed = CameraFeed(CAMERA, Mode())
    arrivals = list(itertools.islice(feed.arrivals(), 6))
    assert [arrival.frame.width for arrival in arrivals] == [32] * 3 + [16] * 3
    assert [arrival.seconds for arrival in arrivals[:3]] == pytest.approx([0, 0.04, 0.08])
    assert "no such camera" in troubles[2]
    assert feed.trouble is None


@pytest.mark.parametrize("decode_seconds", [0.01, 0.05])
def test_a_decoder_that_is_too_slow_skips_to_the_newest_packet(monkeypatch, decode_seconds):
    clock = SimpleNamespace(wall=0.0, cpu=0.0)
    monkeypatch.setattr(
        sources, "time", SimpleNamespace(perf_counter=lambda: clock.wall, thread_time=lambda: clock.cpu)
    )

    def camera():
        for number in range(600):
            clock.wall = max(clock.wall, number / 30)
            yield SimpleNamespace(is_keyframe=True, taken=number / 30)

    feed = CameraFeed(CAMERA, Mode())
    for packet in feed._current(camera(), 0.1):
        assert clock.wall - packet.taken < 0.1
        clock.wall, clock.cpu = clock.wall + decode_seconds, clock.cpu + decode_seconds
    assert (feed.dropped > 0) == (decode_seconds > 1 / 30)
    assert feed.dropped < 350


@pytest.fixture
def clip(tmp_path):
    ramp = (np.arange(96_000) // 4).astype(np.int16)  # Each sample tells its own time.
    return write_clip(tmp_path / "clip.mkv", [flat(20 + number) for number in range(50)], sound=ramp)


def test_a_file_is_never_replayed_ahead_of_its_timestamps(clip):
    replay = Replay(clip)
    replay.change_speed(+2)
    arrivals = list(replay.arrivals())
    assert [level_of(arrival.frame) - 20 for arrival in arrivals] == list(range(50))
    assert all(arrival.at - arrivals[0].at >= arrival.seconds / 4 - 0.002 for arrival in arrivals)


def test_step_seek_and_loop_land_on_the_right_frames(clip):
    replay = Replay(clip, loop=True)
    arrivals = replay.arrivals()

    def after(order):
        order()
        return level_of(next(arrivals).frame) - 20

    back = lambda: replay.step(back=True)  # noqa: E731
    orders = [lambda: None, replay.step, replay.step, back, back, back, lambda: replay.seek(1.01), back, replay.refresh]
    assert list(map(after, orders)) == [0, 1, 2, 1, 0, 0, 25, 24, 24]
    assert [after(lambda: replay.seek(100)), after(replay.toggle_pause), after(time.time)] == [49, 0, 1]


def test_sound_follows_the_picture(clip, monkeypatch):
    queue = bytearray()
    speaker = SimpleNamespace(
        SDL_GetQueuedAudioSize=lambda _: len(queue),
        SDL_QueueAudio=lambda _, chunk, size: queue.extend(chunk),
        SDL_ClearQueuedAudio=lambda _: queue.clear(),
    )
    monkeypatch.setattr(sound, "sdl2", speaker)
    monkeypatch.setattr(sound, "_open_loudspeaker", lambda: 1)
    player = sound.Sound(Replay(clip).reader.source)
    # Steady play, a small drift that is left alone, a seek each way, and a loudspeaker that has stalled.
    for played, seconds, heard in [
        (0, 0, 0),
        (0.5, 0.5, 0.5),
        (0.1, 0.63, 0.6),
        (0, 1.5, 1.5),
        (0, 0.31, 0.31),
        (0, 0.5, 0.5),
    ]:
        del queue[: 4 * round(48_000 * played)]
        player.follow(seconds)
        sample = np.frombuffer(bytes(queue[:2]), np.int16)[0]
        assert sample * 4.0 * 2**0.5 / 48_000 == pytest.approx(heard, abs=0.011)  # Mono reaches each side at -3 dB.
    player.follow(5)
    assert queue and not any(queue)
