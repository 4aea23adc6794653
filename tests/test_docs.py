"""The manual's examples run, on small stand-ins for the files, cameras and servers that they name.

An input is a name with a video's suffix, or a folder that starts or ends with a slash. The window is SDL's dummy one, a
camera is raw noise, an RTSP server is one on loopback, and a cluster is this process.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext
from fractions import Fraction
from itertools import pairwise
from math import prod
from pathlib import Path
from random import Random

import av
import pytest
import typer
from PIL import Image
from test_live_network import receiving, server  # noqa: F401 (a fixture)

from stream_sr.cli import app
from stream_sr.jobs import cluster
from stream_sr.live import cameras
from stream_sr.live.session import Session
from stream_sr.media.options import parse_seconds
from stream_sr.scene import Scene

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
WIDTH, HEIGHT, RATE = 96, 64, 5  # So slow that a loaded machine keeps up.
CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".ts": "libx264", ".avi": "mpeg4"}
SHORTENED = {"train": ["--steps", "1"], "bench": ["--seconds", "0.2"], "play": ["--loop"]}


def blocks(language, holding=""):
    pattern = rf"^```{language}\n(.*?)^```"
    found = ((page, block) for page, text in PAGES.items() for block in re.findall(pattern, text, re.S | re.M))
    return [pytest.param(block, id=page) for page, block in found if holding in block]


def quoted(*, templates):
    """Commands in running text that have an option. A template has a word in capitals for the reader to fill in."""
    found = ((page, line) for page, text in PAGES.items() for line in re.findall(r"`(stream-sr [^`]* -[^`]*)`", text))
    return [pytest.param(line, id=page) for page, line in found if bool(re.search(r" [A-Z]+\b", line)) == templates]


def write_clip(path, line=""):
    """Just large enough for each crop in `line`, with a few frames at the start and round each time in it."""
    crops = [[*map(int, crop)] for crop in re.findall(r"(\d+)x(\d+)\+(\d+)\+(\d+)", line)]
    width = max([WIDTH, *(width + left for width, _, left, _ in crops)])
    height = max([HEIGHT, *(height + top for _, height, _, top in crops)])
    times = map(parse_seconds, re.findall(r"--(?:at|start|end) (\S+)", line))
    stamps = sorted({*range(4), *(max(0, round(seconds * RATE) + step) for seconds in times for step in (-1, 0, 1))})
    scene = Scene(width + width % 2, height + height % 2)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(CODECS[path.suffix], RATE, width=scene.width, height=scene.height)
        stream.codec_context.max_b_frames = 0
        for number, stamp in enumerate(stamps):
            frame = av.VideoFrame.from_ndarray(scene.frame(number), "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def make_input(word, line):
    """Afresh for each line: ffmpeg would fill with frames the gaps that another line's times leave."""
    path = Path(word.lstrip("/"))
    if path.suffix in CODECS:
        write_clip(path, line)
    elif word.startswith("/") or word.endswith("/"):
        path.mkdir(parents=True, exist_ok=True)
        write_clip(path / "clip.mp4")
        Image.fromarray(Scene(2 * WIDTH, 2 * HEIGHT).frame(0)).save(path / "picture.png")


def has_content(path):
    if path.is_dir():
        return any(map(has_content, path.iterdir()))
    return frame_width(path) >= 2 * WIDTH if path.suffix in CODECS else path.stat().st_size > 0


def frame_width(path):
    with av.open(str(path)) as container:
        return next(container.decode(video=0)).width


class Sensor:
    """A file of YUYV noise that never ends, and gives `RATE` frames a second."""

    def __init__(self, size):
        self._bytes_per_second, self._random = 2 * prod(map(int, size.split("x"))) * RATE, Random(0)

    def read(self, count):
        count = min(count, self._bytes_per_second // RATE)
        time.sleep(count / self._bytes_per_second)
        return self._random.randbytes(count)


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    def open_camera(file, mode=None, format=None, options=None, *more, **named):
        if format != cameras.DRIVER:
            return open_really(file, mode, format, options, *more, **named)
        mode = {"video_size": options.get("video_size", f"{WIDTH}x{HEIGHT}"), "pixel_format": "yuyv422"}
        return open_really(Sensor(mode["video_size"]), "r", "rawvideo", mode | {"framerate": str(RATE)})

    open_really, switch_seconds = av.open, sys.getswitchinterval()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(av, "open", open_camera)
    monkeypatch.setattr(cluster, "connect", lambda *_: nullcontext())
    monkeypatch.setattr(os, "_exit", sys.exit)  # A live command may leave this way, which would end pytest.
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    yield
    sys.setswitchinterval(switch_seconds)


def run_here(arguments, received):
    """A command that would run for ever is left once it has enhanced frames, and each stream has delivered one."""
    attend, deadline, sessions = Session.attend, time.monotonic() + 120, set()

    def is_done(session):
        return session.enhanced >= 3 and all(latest[0].width >= 2 * WIDTH for latest in received)

    def attend_until_done(session):
        sessions.add(session)
        assert time.monotonic() < deadline, "nothing was enhanced, or nothing arrived"
        return attend(session) and (arguments[0] == "bench" or not is_done(session))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(Session, "attend", attend_until_done)
        app([*arguments, *SHORTENED.get(arguments[0], [])])
    assert not ended.value.code
    assert all(map(is_done, sessions))


def run_pipeline(line):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    command = f'stream-sr() {{ {shlex.quote(sys.executable)} -m stream_sr "$@"; }}; ffplay() {{ cat >shown.y4m; }}'
    script = f"set -o pipefail; {command}; {line}"
    subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, check=True, timeout=180)
    assert "ffplay" not in line or frame_width("shown.y4m") >= 2 * WIDTH


@pytest.mark.parametrize("example", [*blocks("sh", "stream-sr "), *quoted(templates=False)])
def test_commands_run(example, stand_ins, request):
    """The lines of one example share a folder, so that one can use what another wrote."""
    for line in re.findall(r"^.*\bstream-sr .*", example.replace("\\\n", ""), re.M):
        if " - " in line and "|" not in line:  # It leaves its reader and writer unsaid.
            line = f"ffmpeg -i case.mp4 -f yuv4mpegpipe - | {line} | ffplay -"
        print("$", line)
        words = shlex.split(line, comments=True)
        written = [word for option, word in pairwise(words) if option in ("-o", "--plot")]
        for word in set(words) - set(written):
            make_input(word, line)
        urls = [word for word in words if "://" in word]
        assert all(url.startswith("rtsp:") and url in written and "|" not in words for url in urls), "no stand-in"
        if "|" in words:
            run_pipeline(line)
        elif starts := [index + 1 for index, word in enumerate(words) if Path(word).name == "stream-sr"]:
            local = {url: request.getfixturevalue("server").url(Path(url).name) for url in urls}
            with ExitStack() as stack:
                received = [stack.enter_context(receiving(url)) for url in local.values()]
                run_here([local.get(word, word.lstrip("/")) for word in words[starts[-1] :]], received)
        assert all(has_content(Path(word.lstrip("/"))) for word in set(written) - {"-", *urls})


@pytest.mark.parametrize("line", quoted(templates=True))
def test_templates_parse(line):
    _, name, *arguments = shlex.split(line)
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).args == []


@pytest.mark.parametrize("code", blocks("python"))
def test_python_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for word in re.findall(r'"(.*?)"', code):
        make_input(word, code)
    names = {}
    exec(code, names)
    assert any(getattr(value, "shape", None) == (2 * HEIGHT, 2 * WIDTH, 3) for value in names.values())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path = ROOT / page if page == "README.md" else ROOT / "docs" / page
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = path.parent / name if name else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target.name], re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
