"""NVDEC and NVENC. Without a card, stand-ins give and take frames in the card's own pixel layouts."""

from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from av.codec.hwaccel import HWAccel
from pytest import approx
from recordings import COLOUR, picture, read, stop_after, upscale, write

from stream_sr.jobs.archive import output_name
from stream_sr.media import container
from stream_sr.media.filters import Chain
from stream_sr.media.options import Encoding, Reading
from stream_sr.media.plan import VideoPlan
from stream_sr.media.reader import Reader
from stream_sr.media.writer import Encoder

OPTIONS = {"NVDEC": ["--nvdec"], "h264_nvenc": ["--codec", "h264_nvenc"], "hevc_nvenc": ["--codec", "hevc_nvenc"]}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def present(unit):
    try:
        if unit == "NVDEC":
            HWAccel("cuda").create(av.Codec("h264"))
        else:
            encoder = av.CodecContext.create(unit, "w")
            encoder.width, encoder.height, encoder.pix_fmt = 512, 384, "yuv420p"
            encoder.open()
    except (av.FFmpegError, ValueError, NotImplementedError):
        return False
    return True


@pytest.mark.parametrize("unit", OPTIONS)
def test_the_card_keeps_frames_times_and_colours_through_a_stop(monkeypatch, unit):
    if not present(unit):
        pytest.skip(f"needs {unit}")
    write("in.mp4", pictures=[picture(n, (256, 192)) for n in range(24)], matrix="ITU601", full_range=True)
    stop_after(monkeypatch, 10)
    assert [upscale("in.mp4", "out.mp4", OPTIONS[unit]) for _ in range(2)] == [130, 0]
    video = read("out.mp4")
    assert (video.numbers, video.times) == (list(range(24)), approx(np.arange(24) / 25))
    assert video.colour == approx(COLOUR, abs=5)


@pytest.mark.parametrize("unit", OPTIONS)
def test_a_missing_card_gets_one_line_and_leaves_nothing(tmp_path, capfd, unit):
    if present(unit):
        pytest.skip(f"needs a machine without {unit}")
    assert upscale(write("in.mp4", 2), "out.mp4", OPTIONS[unit]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert unit in line and "NVIDIA" in line
    assert [path.name for path in tmp_path.iterdir()] == ["in.mp4"]


class Proxy:
    def __init__(self, target, **changes):
        vars(self).update(changes, target=target)

    def __getattr__(self, name):
        return getattr(self.target, name)


def stand_in_for_nvdec(monkeypatch, change):
    """With `nvdec`, the CPU decodes, and each frame then passes through `change`."""
    open_container, video_of, packets = container.open_container, container.video_of, container.ContainerSource._packets

    @contextmanager
    def opened(path, *, nvdec=False):
        with open_container(path) as file:
            yield Proxy(file, nvdec=nvdec)

    def video(file, path):
        stream = video_of(file, path)
        decoder = Proxy(
            stream.codec_context, decode=lambda packet: list(map(change, stream.codec_context.decode(packet)))
        )
        return Proxy(stream, codec_context=decoder if getattr(file, "nvdec", False) else stream.codec_context)

    monkeypatch.setattr(container, "open_container", opened)
    monkeypatch.setattr(container, "video_of", video)
    monkeypatch.setattr(container.ContainerSource, "_packets", lambda self, file, v: packets(self, file, v.target))


def values(frame):
    return frame.pts, frame.colorspace, frame.color_range, frame.to_ndarray().tobytes()


@pytest.mark.parametrize(
    ("how", "layout"),
    [
        ({}, "nv12"),
        ({"full_range": True}, "nv12"),
        ({"flag": "tff", "options": {"flags": "+ildct"}}, "nv12"),
        ({"format": "yuv420p10le", "matrix": "BT2020"}, "p010le"),
    ],
)
def test_the_layouts_of_nvdec_give_the_frames_of_the_cpu(monkeypatch, how, layout):
    def repack(frame):
        repacked.append(next(Chain(frame, [f"scale=out_range={frame.color_range}", f"format={layout}"])(frame)))
        return repacked[-1]

    expected, repacked = list(map(values, Reader(write("in.mp4", 4, **how)))), []
    stand_in_for_nvdec(monkeypatch, repack)
    assert list(map(values, Reader("in.mp4", Reading(nvdec=True)))) == expected
    assert [frame.format.name for frame in repacked] == [layout] * 4


def test_a_failing_card_costs_no_frame_and_the_cpu_carries_on(monkeypatch, capsys):
    def fail_midway(frame):
        if frame.pts * frame.time_base > 0.3:
            raise av.ExternalError(0, "")
        return frame

    write("in.mp4", 24)
    stand_in_for_nvdec(monkeypatch, fail_midway)
    assert upscale("in.mp4", "out.mp4", ["--nvdec"]) == 1 and "leave out --nvdec" in capsys.readouterr().err
    assert upscale("in.mp4", "out.mp4") == 0 and "carrying on from 0:00:00.3" in capsys.readouterr().err
    assert read("out.mp4").numbers == list(range(24))


@pytest.mark.parametrize("how", [{"format": "yuv422p"}, {"codec": "mpeg2video"}])
def test_what_the_card_might_change_stays_on_the_cpu(capsys, how):
    assert upscale(write("in.mkv", 2, **how), "out.mp4", ["--nvdec"]) == 0
    assert "decoded on the CPU" in capsys.readouterr().err


def nvenc_plan(frame, codec):
    return VideoPlan.like(frame, container="mp4", encoding=Encoding(codec=codec), rate=Fraction(25))


@pytest.mark.parametrize("codec", ["h264_nvenc", "hevc_nvenc"])
def test_ffmpeg_knows_the_options_given_to_nvenc(codec):
    """It would pass over a misspelt one without a word."""
    if codec not in av.codecs_available:
        pytest.skip("this build of PyAV has no NVENC")
    name, options = nvenc_plan(av.VideoFrame(64, 48), codec)._encoder()
    supported = av.CodecContext.create(name, "w").supported_options
    known = {option.name: option for option in (*supported.generic, *supported.private)}
    for option, value in options.items():
        choices = [choice.name for choice in known[option].choices]
        assert value in choices or known[option].min <= int(value) <= known[option].max
    assert name == codec and output_name("a.webm", Encoding(codec=codec)) == "a.webm.mp4"


@pytest.mark.parametrize("full_range", [False, True])
def test_nvenc_is_given_every_value_of_ten_bits(monkeypatch, full_range):
    (frame,) = Reader(write(Path("in.mp4"), 1, format="yuv420p10le", matrix="BT2020", full_range=full_range))
    monkeypatch.setattr(VideoPlan, "_encoder", lambda plan: ("rawvideo", {}))
    with av.open("out.nut", "w") as output:
        (packet,) = Encoder(nvenc_plan(frame, "hevc_nvenc"), output).encode(frame)
    given, planar = np.frombuffer(bytes(packet), "<u2") >> 6, frame.to_ndarray().ravel()
    np.testing.assert_array_equal(np.concatenate([given[:3072], given[3072::2], given[3073::2]]), planar)
