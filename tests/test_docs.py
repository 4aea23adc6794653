"""The manual's examples run."""

import re
import shlex
from pathlib import Path

import av
import pytest
import typer

from stream_sr.cli import app
from stream_sr.scene import Scene

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(language):
    return [block for text in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)]


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.split()[1])
def test_python_example_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with av.open("case.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        for number in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(Scene(64, 48).frame(number), "rgb24")))
        container.mux(stream.encode())
    names = {}
    exec(code, names)
    assert names["large"].shape == (96, 128, 3)


@pytest.mark.parametrize("line", re.findall(r"(?:^|[/ ])stream-sr ([^|#&\n]+)", "".join(blocks("sh")), re.MULTILINE))
def test_command_example_parses(line):
    name, *arguments = shlex.split(line)
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).args == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", PAGES[page])
    assert [target for target in targets if not (folder / target).exists()] == []
