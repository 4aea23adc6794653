"""Work that another version left. The journal and the first keys are what 0.1.0 wrote: never regenerate them."""

import os
from fractions import Fraction
from pathlib import Path

import av
import pytest
from pytest import approx
from recordings import read, stop_after, upscale, write

from stream_sr.jobs import first_release, segments
from stream_sr.jobs.job import Job
from stream_sr.media.options import Encoding, Reading
from stream_sr.settings import Settings

ROOT = Path(".out.mkv.bfb00ecc.stream-sr")
FOLDER = ROOT / f"v1-f4fcb1a3de37ce32b4b2875d69474460-av{av.__version__}"
MAKER = "enhanced by stream-sr 0.1.0: method=fusion scale=2 motion=flow preset=balanced sharpen=0.3 model=660eee108232"
JOURNAL = {  # Checksum, time, duration, size, keyframe and an FFV1 packet, of the first three frames.
    "0.done": "4992ffc3 0000000000000000 c012000000000000 1a000000 01 "
    "9aebed23a4925f5ba339fa23d707345be2122400021caf9ffff0 "
    "69bc449c c012000000000000 c012000000000000 1a000000 01 "
    "9aebed23a4925f5ba339fa23d707345be2122400049caf9ffff0",
    "1.part": "a4f83ae3 8025000000000000 c012000000000000 1a000000 01 "
    "9aebed23a4925f5ba339fa23d707345be2122400071caf9ffff0",
}


@pytest.fixture(autouse=True)
def interrupted_job(tmp_path, monkeypatch):
    """`upscale in.y4m -o out.mkv --lossless`, on five ever lighter frames, as 0.1.0 left it after three."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(segments, "SEGMENT_FRAMES", 2)
    frames = (b"FRAME\n" + bytes([40 * n + 40]) * 16 for n in range(5))
    Path("in.y4m").write_bytes(b"YUV4MPEG2 W4 H4 F25:1 Cmono\n" + b"".join(frames))
    os.utime("in.y4m", ns=(0, 10**18))
    FOLDER.mkdir(parents=True)
    for name, text in JOURNAL.items():
        (FOLDER / name).write_bytes(bytes.fromhex(text))
    upgrade(monkeypatch, "7.0.0")


def upgrade(monkeypatch, version):
    monkeypatch.setattr("stream_sr.settings.__version__", version)


def test_a_job_of_the_first_release_carries_on_and_names_every_maker(monkeypatch, capsys):
    made = stop_after(monkeypatch, 1)
    assert upscale("in.y4m", "out.mkv", ["--lossless"], method="fusion") == 130
    assert "another version" in capsys.readouterr().err
    upgrade(monkeypatch, "8.0.0")
    assert upscale("in.y4m", "out.mkv", ["--lossless"], method="fusion") == 0
    video = read("out.mkv")
    assert (made, video.times) == (approx([0.12, 0.16]), approx([0, 0.04, 0.08, 0.12, 0.16]))
    assert [frame.to_ndarray().mean() for frame in video.frames] == approx([40, 80, 120, 160, 200], abs=3)
    latest, first, second = video.tags["comment"].splitlines()
    assert (latest, first) == (Settings().description, f"in part {MAKER}") and "7.0.0" in second
    assert not ROOT.exists()


def test_work_that_does_not_fit_is_named_and_kept_until_the_output_is_finished(monkeypatch, capsys):
    made = stop_after(monkeypatch, 1)
    assert upscale("in.y4m", "out.mkv", ["--lossless"]) == 130
    assert f"stays in {ROOT}" in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in FOLDER.iterdir()} == {
        name: bytes.fromhex(text) for name, text in JOURNAL.items()
    }
    assert upscale("in.y4m", "out.mkv", ["--lossless"]) == 0
    assert len(made) == 5 and "in part" not in read("out.mkv").tags["comment"]


def test_work_at_another_rate_is_not_used(monkeypatch):
    """As when the first release took for interlaced what is now known not to be."""
    Path("in.y4m").write_bytes(Path("in.y4m").read_bytes().replace(b"F25", b"F20"))
    monkeypatch.setattr(first_release, "key", lambda job: FOLDER.name.split("-")[1])
    assert upscale("in.y4m", "out.mkv", ["--lossless"]) == 0
    assert read("out.mkv").times == approx([0, 0.05, 0.1, 0.15, 0.2])


EVERY_OPTION = {
    "settings": Settings(model=Path("own"), sharpen=0.5),
    "reading": Reading(
        start_seconds=1.5,
        end_seconds=9.0,
        crop=(2, 2, 1, 0),
        deinterlace=False,
        field_order="bff",
        stereo="lines",
        rate=Fraction(30000, 1001),
    ),
    "encoding": Encoding(codec="hevc", crf=20, keep_chroma=True),
    "strip_metadata": True,
}


@pytest.mark.parametrize(
    ("options", "first_key", "key"),
    [
        ({}, "4b01a20491368227fb604af26de6695b", "422dd0a066920fa384f0b2fc0add1468"),
        (
            {"settings": Settings(method="bicubic")},
            "8a15188bb372a73e04708c84aa7420ea",
            "b0c40b03bd8dbcd6d4ccf6eb58a96bba",
        ),
        (
            {"settings": Settings(preset="fast", scale=3)},
            "b7f61ef58f411e307cd56897960e9be0",
            "9a4509691a4c21921eb91ad64c421f45",
        ),
        (EVERY_OPTION, "9edbffc71523886c18940242868d7cdb", "b4fe30e5903fb338c86fcd6ffd7230fc"),
    ],
)
def test_keys_never_change(options, first_key, key):
    """A change would orphan every stopped job and finished archive. A new option must be None by default."""
    Path("own").write_bytes(b"weights")
    job = Job(input=Path("in.y4m"), output=Path("out.mp4"), **{"reading": Reading(start_seconds=0.0)} | options)
    assert (first_release.key(job), job.key()) == (first_key, key)


@pytest.mark.parametrize("version", ["0.1.0", "7.0.0"])
def test_an_archive_keeps_what_another_version_finished(monkeypatch, capsys, version):
    Path("in").mkdir()
    write("in/a.mp4", 1)
    with monkeypatch.context() as earlier:
        upgrade(earlier, version)
        if version == "0.1.0":
            earlier.setattr(Job, "key", first_release.key)
        assert upscale("in", "out") == 0
    before = Path("out/a.mp4").read_bytes()
    upgrade(monkeypatch, "8.0.0")
    write("in/b.mp4", 1)
    assert upscale("in", "out") == 0 and Path("out/a.mp4").read_bytes() == before
    assert "1 upscaled, 1 done by another version" in capsys.readouterr().err
    assert upscale("in", "out", ["--overwrite"]) == 0 and "8.0.0" in read("out/a.mp4").tags["comment"]
    assert "1 upscaled, 1 already done" in capsys.readouterr().err
