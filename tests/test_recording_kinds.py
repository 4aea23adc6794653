"""Each kind of awkward recording, from the command line to what a player shows."""

import io
import struct
import zlib
from fractions import Fraction

import av
import cv2
import numpy as np
import pydicom
import pytest
from PIL import Image
from pytest import approx
from recordings import COLOUR, beep_track, beeps, picture, read, remux, upscale, write

from stream_sr.media.reader import Reader

SYNC_SECONDS = 0.03  # Under one frame; codecs blur a beep's start by a few milliseconds.
LEVELS = 5  # Two conversions to 8-bit YUV. A wrong matrix is off by 15, and a wrong range by 9.
TWELVE = list(range(12))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result(source, output="out.mp4", options=(), status=0):
    assert upscale(source, output, list(options)) == status
    return read(output)


def steady(count, step=0.04):
    return approx(np.arange(count) * step, abs=0.001)


def concatenate(target, *paths):
    target.write_bytes(b"".join(path.read_bytes() for path in paths))
    return target


# Time


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "webm"])
def test_frames_times_and_sound_are_kept_and_tagged(suffix):
    video = result(write("in.mp4", sound="aac"), f"out.{suffix}")
    assert (video.size, video.numbers, video.times) == ((128, 96), TWELVE, steady(12))
    assert beeps(f"out.{suffix}") == approx([0.2], abs=SYNC_SECONDS)
    assert video.tags["comment"].startswith("enhanced by stream-sr")


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("stall_at", [5, 6, 7])
def test_variable_rate_is_kept(suffix, stall_at):
    times = [40 * n + 7 * (n % 3) + 2500 * (n >= stall_at) for n in TWELVE]
    video = result(write(f"in.{suffix}", times_ms=times, options={"x264-params": "b-adapt=0"}))
    assert (video.numbers, video.times) == (TWELVE, approx(np.array(times) / 1000, abs=0.001))


def test_edit_list_hides_frames():
    video = result(remux(write("whole.mp4"), "in.mp4", lambda ms: ms - 200))
    assert (video.numbers, video.times) == (TWELVE[5:], steady(7))


@pytest.mark.parametrize("start_ms", [3_600_000, 2**33 // 90 - 200], ids=["late", "wrapping"])
def test_clock_may_start_anywhere(start_ms):
    video = result(write("in.ts", times_ms=[start_ms + 40 * n for n in TWELVE], sound="mp2"))
    assert (video.numbers, video.times) == (TWELVE, steady(12))
    assert beeps("out.mp4") == approx([0.2], abs=SYNC_SECONDS)


@pytest.mark.parametrize(("suffix", "second_start_ms"), [("ts", 1000), ("ts", 7_200_000), ("mkv", 1000)])
def test_joined_recordings_run_on_with_their_sound(tmp_path, suffix, second_start_ms):
    parts = [
        write(
            tmp_path / f"{first}.{suffix}",
            pictures=[picture(first + n) for n in TWELVE],
            times_ms=[start + 40 * n for n in TWELVE],
            sound="mp2",
        )
        for first, start in ((0, 1000), (12, second_start_ms))
    ]
    video = result(concatenate(tmp_path / f"in.{suffix}", *parts))
    assert (video.numbers, video.times) == (list(range(24)), steady(24))
    assert beeps("out.mp4") == approx([0.2, 0.68], abs=SYNC_SECONDS)


def test_repeated_times_are_parted_and_the_rest_stay():
    source = remux(write("a.mkv", options={"bf": "0"}), "in.mkv", lambda ms: 160 if ms == 200 else ms)
    video = result(source, "out.mkv")
    assert (video.numbers, video.times) == (TWELVE, approx([0.18 if n == 5 else n / 25 for n in TWELVE]))


@pytest.mark.parametrize("name", ["in.h264", "in.avi"])
def test_missing_times_are_counted(name):
    video = result(write(name))
    assert (video.numbers, video.times) == (TWELVE, steady(12))


@pytest.mark.parametrize("sound_start", [0.0, 0.5])
def test_sound_may_lead_or_lag(sound_start):
    def sound(output):
        return beep_track(output, "flac", sound_start, 0.05, 0.3)

    result(write("in.mkv", times_ms=[300 + 40 * n for n in TWELVE], prepare=sound))
    assert beeps("out.mp4") == approx([sound_start + 0.05 - 0.3], abs=SYNC_SECONDS)


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv", "out.webm"])
def test_sound_that_the_output_cannot_hold_is_converted(output):
    result(write("in.avi", sound="pcm_alaw"), output)
    assert beeps(output) == approx([0.2], abs=SYNC_SECONDS)


@pytest.mark.parametrize("output", ["out.mp4", "out.webm"])
@pytest.mark.parametrize("channels", [3, 4, 5])
def test_converted_sound_keeps_every_microphone(channels, output):
    pitches = 1000 + 500 * np.arange(channels)

    def microphones(output):
        stream = output.add_stream("pcm_s16le", 48000, layout=f"{channels}c")  # Matroska stores only their number.
        waves = 4000 * np.sin(2 * np.pi * np.outer(np.arange(9600) / 48000, pitches))
        frame = av.AudioFrame.from_ndarray(waves.astype(np.int16).reshape(1, -1), layout=f"{channels}c")
        frame.rate, frame.pts = 48000, 0
        return stream.encode(frame)

    result(write("in.mkv", 5, prepare=microphones), output)
    with av.open(output) as file:
        sound = np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])[:, 2400:7200]
    loudness = abs(np.fft.rfft(sound))[:, pitches // 10].max(0) / 2400 * 32768
    assert loudness == approx([4000] * channels, rel=0.3)


def test_a_file_that_starts_between_keyframes_is_not_damaged(tmp_path):
    whole = write(tmp_path / "whole.ts", 24, options={"bf": "0", "sc_threshold": "0"})
    with av.open(whole) as file:
        cut = list(file.demux(video=0))[3].pos
    (tmp_path / "in.ts").write_bytes(whole.read_bytes()[cut:])
    assert result("in.ts").numbers == list(range(8, 24))


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_start_and_end_trim_picture_and_sound(suffix):
    video = result(write("in.mp4", 100, sound="aac", beep=2.5), f"out.{suffix}", ["--start", "0:02", "--end", "3"])
    assert (video.numbers, video.times) == (list(range(50, 75)), steady(25))
    assert beeps(f"out.{suffix}") == approx([0.5], abs=SYNC_SECONDS)
    with av.open(f"out.{suffix}") as file:
        assert file.duration / av.time_base == approx(1, abs=0.06)


# Colour


@pytest.mark.parametrize(
    ("name", "how", "format"),
    [
        ("601.mp4", {"matrix": "ITU601"}, "yuv420p"),
        ("untagged.mp4", {"matrix": None, "pictures": [picture(0, (512, 256)).repeat(2, 0)]}, "yuv420p"),
        ("full.mp4", {"full_range": True}, "yuvj420p"),
        ("444.mp4", {"format": "yuv444p"}, "yuv420p"),
        ("prores.mov", {"codec": "prores_ks", "format": "yuv422p10le"}, "yuv422p10le"),
        ("rgb.mkv", {"codec": "libx264rgb", "format": "rgb24"}, "yuv420p"),
        ("rgb16.mkv", {"codec": "ffv1", "format": "gbrp16le"}, "yuv444p10le"),
        ("mjpeg.avi", {"codec": "mjpeg", "format": "yuvj422p", "matrix": None, "full_range": True}, "yuvj420p"),
        ("yuyv.avi", {"codec": "rawvideo", "format": "yuyv422", "matrix": None}, "yuv420p"),
    ],
)
def test_colours_are_the_same_and_always_tagged(name, how, format):
    video = result(write(name, 2, **how))
    frame = video.frames[0]
    assert (video.colour, frame.format.name) == (approx(COLOUR, abs=LEVELS), format)
    assert 2 not in (frame.colorspace, frame.color_primaries, frame.color_trc) and frame.color_range


@pytest.mark.parametrize("options", [[], ["--codec", "hevc"], ["--codec", "prores"], ["--lossless"]])
def test_hlg_keeps_its_depth_and_tags(options):
    source = write("in.mp4", 3, format="yuv420p10le", matrix="BT2020", color_primaries=9, color_trc=18)
    video = result(source, "out.mkv", options)
    frame = video.frames[0]
    assert (frame.format.components[0].bits, frame.colorspace, frame.color_primaries, frame.color_trc) == (10, 9, 9, 18)
    assert (video.colour, video.numbers) == (approx(COLOUR, abs=LEVELS), [0, 1, 2])


@pytest.mark.parametrize("format", ["gray", "gray16le"])
def test_grey_levels_are_kept(format):
    video = result(write("in.mkv", pictures=[np.full((48, 64, 3), 20, np.uint8)], codec="ffv1", format=format))
    assert video.colour == approx([20] * 3, abs=2)


@pytest.mark.parametrize("format", ["yuv420p", "yuv422p10le", "gray", "gray16le", "bgr0"])
def test_lossless_keeps_every_value(format):
    source = write("in.mkv", 2, codec="ffv1", format=format)
    assert upscale(source, "out.mkv", ["--lossless"], method="nearest") == 0
    old, new = read(source).frames[1], read("out.mkv").frames[1]
    plain = "rgb24" if format == "bgr0" else "gray16le"
    assert new.format.name == format
    np.testing.assert_array_equal(new.to_ndarray(format=plain)[::2, ::2], old.to_ndarray(format=plain))


def test_a_change_of_matrix_and_range_midway_keeps_the_colours(tmp_path):
    parts = write(tmp_path / "a.ts", 3), write(tmp_path / "b.ts", 3, matrix="ITU601", full_range=True)
    assert result(concatenate(tmp_path / "in.ts", *parts)).colour == approx(COLOUR, abs=LEVELS)


# Geometry


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_mirroring_are_applied(quarter_turns, mirrored):
    stored = np.rot90(picture(37)[:, :: -1 if mirrored else 1], -quarter_turns)

    def turn(output):
        output.streams.video[0].set_display_rotation(90 * quarter_turns, hflip=mirrored)

    video = result(write("in.mp4", pictures=[stored], prepare=turn))
    assert (video.size, video.numbers, video.colour) == ((128, 96), [37], approx(COLOUR, abs=LEVELS))
    assert "DISPLAYMATRIX" not in video.frames[0].side_data


@pytest.mark.parametrize(
    ("output", "options"), [("out.mp4", []), ("out.mkv", []), ("out.mkv", ["--lossless"]), ("out.webm", [])]
)
def test_pixel_aspect_is_kept(output, options):
    video = result(write("in.mp4", 2, sample_aspect_ratio=Fraction(4, 3)), output, options)
    assert float(video.size[0] * video.pixel_aspect / video.size[1]) == approx(16 / 9, rel=0.005)
    assert video.size == (128, 96) or output == "out.webm"


@pytest.mark.parametrize(
    ("options", "size"), [([], (130, 98)), (["--scale", "3"], (196, 148)), (["--scale", "3", "--lossless"], (195, 147))]
)
def test_odd_sizes(options, size):
    video = result(write("in.mkv", pictures=[picture(9, (65, 49))], codec="ffv1"), "out.mkv", options)
    assert (video.size, video.numbers, video.frames[0].format.name) == (size, [9], "yuv420p")


def test_a_change_of_size_midway_neither_crops_nor_stretches(tmp_path):
    sizes = [(64, 48), (96, 72), (48, 48)]
    parts = [write(tmp_path / f"{n}.ts", pictures=[picture(n + 1, size)] * 3) for n, size in enumerate(sizes)]
    video = result(concatenate(tmp_path / "in.ts", *parts))
    assert (video.size, video.numbers[:6], len(video.frames)) == ((128, 96), [1, 1, 1, 2, 2, 2], 9)
    red = np.flatnonzero(video.rgb[-1][10, :, 0] > 100)
    assert red[0] == approx(16, abs=2)  # The square picture stands between black bars.


@pytest.mark.parametrize(("left", "top"), [(8, 4), (7, 3)])
def test_crop_is_exact(left, top):
    source = write("in.mkv", 1, codec="ffv1")
    assert upscale(source, "out.mkv", ["--crop", f"33x20+{left}+{top}", "--lossless"], method="nearest") == 0
    old, new = (read(path).frames[0] for path in (source, "out.mkv"))
    old, new = old.to_ndarray()[:48], new.to_ndarray().reshape(-1, 66)[:40]  # Luma comes first.
    np.testing.assert_array_equal(new[::2, ::2], old[top : top + 20, left : left + 33])


# Fields and eyes


def woven(top, bottom):
    frame = top.copy()
    frame[1::2] = bottom[1::2]
    return frame


def interlaced(order):
    fields = [picture(0, (128, 96), shift=2 * n) for n in range(24)]
    return [woven(*(fields[n], fields[n + 1])[:: 1 if order == "tff" else -1]) for n in range(0, 24, 2)]


@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize("flagged", [True, False])
def test_each_field_becomes_a_frame(order, flagged, capsys):
    video = result(write("in.mkv", pictures=interlaced(order), codec="ffv1", flag=order if flagged else "prog"))
    moments = np.array([picture(0, (128, 96), shift=2 * n)[60:] for n in range(24)], float)
    shown = [abs(moments - rgb[120::2, ::2]).mean((1, 2, 3)).argmin() for rgb in video.rgb]
    assert (shown, video.times) == (list(range(24)), steady(24, 0.02))
    assert not video.frames[0].interlaced_frame
    assert ("flagged progressive" in capsys.readouterr().err) != flagged


def test_deinterlacing_can_be_refused_or_forced():
    assert len(result(write("a.mp4", pictures=interlaced("tff")), "1.mp4", ["--no-deinterlace"]).frames) == 12
    assert len(result(write("b.mp4"), "2.mp4", ["--deinterlace"]).frames) == 24


@pytest.mark.parametrize("pan", [0, 1, 3, -8])
def test_3d_is_not_taken_for_interlacing(pan, capsys):
    pairs = [woven(*(picture(n, (128, 96), shift=pan * n + apart) for apart in (0, 6))) for n in TWELVE]
    assert result(write("in.mp4", pictures=pairs)).numbers == TWELVE
    said = capsys.readouterr().err
    assert "--deinterlace" in said and "--stereo lines" in said


@pytest.mark.parametrize(
    "scene", ["testsrc2=160x120:d=1", "testsrc=160x120:d=1,scroll=v=0.0084", "smptebars=160x120:d=1"]
)
def test_plain_video_draws_no_remark(scene, capsys):
    with av.open(scene, format="lavfi") as source:
        pictures = [frame.to_ndarray(format="rgb24") for frame in source.decode(video=0)]
    assert len(result(write("in.mp4", pictures=pictures)).frames) == len(pictures)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("lines", [2, -2])
@pytest.mark.parametrize("kind", ["fine print", "doubled lines"])
def test_scrolling_is_not_taken_for_interlacing(kind, lines):
    page = np.full((120, 160, 3), 235, np.uint8)
    for line in range(10, 121, 10):
        cv2.putText(page, "Tuesday 30 EFFE HEEL 1987 Wednesday", (2, line), 0, 0.3, (20, 20, 20), 1, cv2.LINE_AA)
    if kind == "doubled lines":
        page = picture(0, (160, 240))[120::2].repeat(2, 0)
    pictures = [np.roll(page, lines * n, 0) for n in TWELVE]
    assert len(list(Reader(write("in.mkv", pictures=pictures, codec="ffv1")))) == 12


def test_stereo_lines_keeps_the_eyes_apart():
    left, right = (np.full((48, 64, 3), colour, np.uint8) for colour in (COLOUR, (30, 90, 220)))
    source = write("in.mkv", pictures=[woven(left, right)] * 2, codec="ffv1", format="yuv422p")
    rgb = result(source, options=["--stereo", "lines"]).rgb[1].astype(int)
    assert rgb.shape == (96, 128, 3)
    assert abs(rgb[0::2] - COLOUR).max() <= LEVELS and abs(rgb[1::2] - (30, 90, 220)).max() <= LEVELS


# Tracks and tags


def add_tracks(output):
    packets = beep_track(output, "flac", 0, 0.3, 0.48)
    output.streams.audio[1].metadata.update(language="fra", title="DOE^JANE")
    output.metadata.update(title="DOE^JANE caf\udce9", comment="theatre 3", case_number="DOE 17")
    chapter = {"id": 1, "start": 120, "end": 400, "time_base": Fraction(1, 1000), "metadata": {"title": "DOE clip"}}
    output.set_chapters([chapter | {"id": 2, "start": 0, "end": 120}, chapter])
    cue = av.Packet(b"cystic duct")
    cue.stream, cue.time_base = output.add_mux_stream("subrip"), Fraction(1, 1000)
    cue.pts, cue.dts, cue.duration = 160, 160, 200
    return [*packets, cue]


@pytest.mark.parametrize("route", [["mkv"], ["mp4"], ["webm"], ["mp4", "mkv"], ["mp4", "mov"]], ids="-".join)
def test_sound_subtitles_chapters_and_tags_are_kept_and_never_printed(route, capfd):
    path = write("in.mkv", sound="pcm_s16le", prepare=add_tracks)
    for suffix in route:
        video, path = result(path, f"out.{suffix}"), f"out.{suffix}"
    assert capfd.readouterr() == ("".join(f"Wrote out.{suffix}.\n" for suffix in route), "")
    assert (video.tags["title"], video.tags["case_number"]) == ("DOE^JANE caf\udce9", "DOE 17")
    assert video.tags["comment"].endswith("theatre 3")
    assert beeps(path, 0) + beeps(path, 1) == approx([0.2, 0.3], abs=SYNC_SECONDS)
    zero = video.frames[0].time
    with av.open(path, metadata_errors="replace") as file:
        assert file.streams.audio[1].language == "fra"
        chapter = file.chapters()[1]
        assert chapter["metadata"]["title"] == "DOE clip"
        assert chapter["start"] * chapter["time_base"] - zero == approx(0.12, abs=SYNC_SECONDS)
        (cue,) = (packet for packet in file.demux(subtitles=0) if b"cystic duct" in bytes(packet))
        assert (cue.pts * cue.time_base - zero, cue.duration * cue.time_base) == approx((0.16, 0.2), abs=0.002)


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv"])
def test_strip_metadata_leaves_no_trace_of_the_tags(tmp_path, output):
    video = result(write("in.mkv", sound="aac", prepare=add_tracks), output, ["--strip-metadata"])
    assert b"DOE" not in (tmp_path / output).read_bytes()
    assert video.tags["comment"].startswith("enhanced by") and "theatre" not in video.tags["comment"]


def test_strip_metadata_removes_the_tags_inside_styled_subtitles(tmp_path):
    (tmp_path / "a.ass").write_text(
        "[Script Info]\nTitle: DOE^JANE\nScriptType: v4.00+\n\n[Events]\n"
        "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
        "Dialogue: 0,0:00:00.10,0:00:00.40,Default,,0,0,0,,cystic duct\n"
    )
    with av.open("a.ass") as script:

        def subtitles(output):
            cue = next(script.demux())
            cue.stream = output.add_stream_from_template(script.streams[0])
            return [cue]

        assert b"DOE" in write(tmp_path / "in.mkv", prepare=subtitles).read_bytes()
    result("in.mkv", "out.mkv", ["--strip-metadata"])
    written = (tmp_path / "out.mkv").read_bytes()
    assert b"cystic duct" in written and b"DOE" not in written


def test_dv_keeps_its_fields_and_timecode():
    frames = [picture(n, (360, 144)).repeat(4, 0).repeat(2, 1) for n in range(3)]
    video = result(write("in.dv", pictures=frames, codec="dvvideo", matrix=None, flag="bff"))
    assert (video.numbers, video.times, video.tags["timecode"]) == ([0, 0, 1, 1, 2, 2], steady(6, 0.02), "00:00:00:00")


@pytest.mark.parametrize("name", ["2026-01-02T10:30:00 salle é", "[bold]%03d", "pipe:0", "caf\udce9"])
def test_any_name_is_a_file(name):
    assert result(write(f"{name}.mp4", 2), f"{name}.x2.mp4").numbers == [0, 1]


# DICOM and pictures


def dicom(syntax, **attributes):
    data = pydicom.Dataset()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.SOPClassUID, data.SOPInstanceUID = pydicom.uid.VideoEndoscopicImageStorage, "1.2.3"
    data.file_meta.TransferSyntaxUID, data.PatientName = syntax, "DOE^JANE"
    data.update(attributes)
    return data


def test_video_inside_dicom(tmp_path):
    stream = write(tmp_path / "a.mp4", sound="aac").read_bytes()
    data = dicom(pydicom.uid.MPEG4HP41F, Rows=48, Columns=64)
    data.PixelData = pydicom.encaps.encapsulate([stream], fragments_per_frame=3)
    data.save_as("IM0001", enforce_file_format=True)
    assert result("IM0001").numbers == TWELVE
    assert beeps("out.mp4") == approx([0.2], abs=SYNC_SECONDS)
    assert b"DOE" not in (tmp_path / "out.mp4").read_bytes()


@pytest.mark.parametrize("kind", ["RGB", "MONOCHROME2", "MONOCHROME1"])
def test_frames_inside_dicom(kind):
    frames = np.stack([picture(n) for n in range(3)])
    grey = frames[..., 1].astype(np.uint16) * 16
    data = dicom(pydicom.uid.ExplicitVRLittleEndian, FrameTime=50)
    data.set_pixel_data({"RGB": frames, "MONOCHROME2": grey}.get(kind, 4095 - grey), kind, 8 if kind == "RGB" else 12)
    data.save_as("in.dcm", enforce_file_format=True)
    video = result("in.dcm")
    assert (video.numbers, video.times) == ([0, 1, 2], steady(3, 0.05))
    assert video.colour == approx(COLOUR if kind == "RGB" else [COLOUR[1]] * 3, abs=LEVELS)


def test_dicom_frames_keep_uneven_times():
    data = dicom(pydicom.uid.ExplicitVRLittleEndian, FrameTimeVector=[0, 100, 300, 50, 50, 900, 50])
    data.set_pixel_data(np.stack([picture(n) for n in range(7)]), "RGB", 8)
    data.save_as("in.dcm", enforce_file_format=True)
    assert result("in.dcm").times == approx([0, 0.1, 0.4, 0.45, 0.5, 1.4, 1.45])
    assert result("in.dcm", "late.mp4", ["--start", "0.42"]).numbers == [3, 4, 5, 6]
    assert result("in.dcm", "even.mp4", ["--rate", "10"]).times == steady(7, 0.1)


def test_dicom_frames_after_a_ruined_first_one_are_kept():
    jpegs = [cv2.imencode(".jpg", picture(n)[..., 1])[1].tobytes() for n in range(3)]
    data = dicom(pydicom.uid.ExplicitVRLittleEndian)
    data.set_pixel_data(np.zeros((3, 48, 64), np.uint8), "MONOCHROME2", 8)
    data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    data.PixelData = pydicom.encaps.encapsulate([bytes(99), *jpegs[1:]])
    data.save_as("in.dcm", enforce_file_format=True)
    assert result("in.dcm", status=3).numbers == [1, 2]


def test_a_folder_of_numbered_pictures_is_a_video(tmp_path):
    (tmp_path / "in").mkdir()
    for n in TWELVE:
        Image.fromarray(picture(n)).save(f"in/frame{n}.png")
    (tmp_path / "in/frame5.png").write_bytes(b"ruined")
    video = result("in", "in/out.mp4", ["--rate", "10"], status=3)
    assert (video.numbers, video.times) == ([n for n in TWELVE if n != 5], approx([n / 10 for n in TWELVE if n != 5]))


def test_a_photograph_is_turned_upright_and_tagged():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x013B: "DOE"})
    Image.fromarray(np.rot90(picture(37))).save("in.jpg", exif=exif, quality=95)
    video = result("in.jpg", "out.png")
    assert (video.size, video.numbers, video.colour) == ((128, 96), [37], approx(COLOUR, abs=LEVELS))
    with Image.open("out.png") as image:
        assert image.info["Comment"].startswith("enhanced by") and not image.getexif()


@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 3)])
def test_a_16_bit_picture_keeps_its_depth(shape):
    pixels = np.random.default_rng(0).integers(0, 65536, shape, np.uint16)
    cv2.imwrite("in.png", pixels)
    assert upscale("in.png", "out.png", method="nearest") == 0
    # Deep colour passes through 16-bit YUV; 64 is a quarter of an 8-bit level.
    np.testing.assert_allclose(cv2.imread("out.png", cv2.IMREAD_UNCHANGED)[::2, ::2], pixels, atol=64)


# Damage and refusals


def packet_places(path):
    with av.open(path) as file:
        return [(packet.pos, packet.size) for packet in file.demux(video=0) if packet.size]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_a_file_cut_short_keeps_its_good_frames(tmp_path, suffix, capsys):
    front = {"movflags": "faststart"} if suffix == "mp4" else None
    frames = [picture(n, (128, 96)) for n in TWELVE]
    path = write(tmp_path / f"in.{suffix}", pictures=frames, options={"g": "1"}, muxer_options=front)
    place, size = packet_places(path)[7]
    path.write_bytes(path.read_bytes()[: place + size // 2])
    video = result(path, status=3)
    assert (video.numbers[:7], video.times[:7]) == (TWELVE[:7], steady(7)) and len(video.frames) <= 8
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["avi", "mov", "mkv"])
def test_frames_after_a_ruined_one_keep_their_times(tmp_path, suffix):
    clusters = {"cluster_size_limit": "1"} if suffix == "mkv" else None
    path = write(tmp_path / f"in.{suffix}", codec="mjpeg", format="yuvj420p", muxer_options=clusters)
    place, size = packet_places(path)[5]
    data, spill = bytearray(path.read_bytes()), 8 * (suffix != "mov")  # Into the container's own structure.
    data[place - spill : place + size] = bytes(size + spill)
    path.write_bytes(data)
    video, good = result(path, status=3), [n for n in TWELVE if n != 5]
    assert (video.numbers, video.times) == (good, approx([n / 25 for n in good]))


@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv"])
def test_a_ruined_first_keyframe_is_reported(tmp_path, suffix):
    path = write(
        tmp_path / f"in.{suffix}", 24, options={"bf": "0", "sc_threshold": "0", "x264-params": "repeat-headers=1"}
    )
    place, size = packet_places(path)[0]
    data = bytearray(path.read_bytes())
    data[place + 4 : place + size] = bytes(size - 4)
    path.write_bytes(data)
    assert result(path, status=3).numbers[-16:] == list(range(8, 24))


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv"])
def test_ruined_sound_does_not_cost_the_picture(tmp_path, output):
    with av.open(write("a.ts", sound="aac")) as old, av.open("in.ts", "w") as new:
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        for number, packet in enumerate(filter(lambda packet: packet.size, old.demux())):
            if packet.stream.type == "audio" and number % 8 == 7:
                packet.update(bytes(packet)[:2] + b"\x7c" + bytes(packet)[3:])  # A sample rate that does not exist.
            packet.stream = streams[packet.stream.index]
            new.mux(packet)
    assert result("in.ts", output, status=3).numbers == TWELVE


def huge_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    head = chunk(b"IHDR" + struct.pack(">IIBBBBB", 15000, 15000, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT" + zlib.compress(bytes(99))) + chunk(b"IEND")


def sound_only():
    with av.open(buffer := io.BytesIO(), "w", "mp4") as output:
        output.mux(beep_track(output, "aac", 0, 0, 0.2))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.mp4", None, "No such file"),
        ("empty.mp4", bytes, "empty"),
        ("page.mp4", lambda: b"<html>Sign in</html>" * 40, "not a video"),
        ("notes.txt", lambda: b"Some notes.\n" * 400, "not a video"),
        ("list.mp4", lambda: b"ffconcat version 1.0\nfile other.mp4\n", "not a video"),
        ("sound.mp4", sound_only, "no video"),
        ("unfinished.mp4", lambda: sound_only().partition(b"moov")[0][:-4], "unfinished"),
        ("report.dcm", lambda: bytes(128) + b"DICM" + b"DOE^JANE" * 9, "DICOM"),
        ("huge.png", huge_png, "limit"),
        ("huge.y4m", lambda: b"YUV4MPEG2 W15000 H15000 F25:1 C420\nFRAME\n" + bytes(99), "limit"),
    ],
)
def test_a_bad_input_gets_one_line_and_leaves_nothing(tmp_path, name, content, cause, capfd):
    if content:
        (tmp_path / name).write_bytes(content())
    assert upscale(name, "out.mp4") == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert name in line and cause in line and "DOE" not in line
    assert [path.name for path in tmp_path.iterdir()] == [name] * bool(content)


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [
        ("in.mp4", ["--overwrite"], "also an input"),
        ("old.mp4", [], "--overwrite"),
        ("nowhere/out.mp4", [], "does not exist"),
        ("out.xyz", [], ".mkv"),
        ("out.png", [], "single picture"),
        ("out.mp4", ["--codec", "ffv1"], "cannot hold"),
        ("out.mp4", ["--start", "60"], "no frame"),
        ("out.mp4", ["--crop", "64x48+1+0"], "outside"),
    ],
)
def test_a_bad_request_gets_one_line_and_changes_nothing(tmp_path, output, options, cause, capfd):
    write("in.mp4", 2), write("old.mp4", 1)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert upscale("in.mp4", output, options) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
