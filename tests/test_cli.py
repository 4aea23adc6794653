"""What all commands share: help, the version, and how a mistake is reported."""

import subprocess
import sys

import pytest

from stream_sr import __version__
from stream_sr.__main__ import main

URL = "rtsp://surgeon:hunter2@127.0.0.1:9/scope.mp4?key=hunter2"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stream-sr", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [([], "upscale"), (["play", "-h"], "--no-window"), (["--version"], f"stream-sr {__version__}")],
    ids=str,
)
def test_help_and_version_load_nothing_heavy(arguments, shown):
    command = [sys.executable, "-X", "importtime", "-m", "stream_sr", *arguments]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert shown in result.stdout
    assert {"stream_sr.cli", "torch", "numba", "av"} & set(result.stderr.split()) == {"stream_sr.cli"}


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["upscal"], 2, "upscale"),
        (["upscale", "a.mp4", "b.mp4"], 2, "--output"),
        (["upscale", "a.mp4", "-o", "b.mp4", "--scale", "2x"], 2, "--scale"),
        (["upscale", "a.mp4", "-o", "b.mp4", "--scale", "8"], 1, "2, 3, 4"),
        (["play", "a.mp4", URL], 2, "rtsp://127.0.0.1:9"),
        (["play", f"--device={URL}"], 1, "rtsp://127.0.0.1:9"),
        (["upscale", URL, "-o", "a.mp4"], 1, "not URLs"),
        (["upscale", "a.mp4", "-o", f"{URL}/"], 1, "not URLs"),
        (["upscale", "a.mp4", "-o", "b.mp4", "--cluster", URL], 1, "HOST:PORT"),
        (["still", URL, "-o", "a.png"], 1, "rtsp://127.0.0.1:9"),
    ],
    ids=str,
)
def test_a_mistake_gets_one_line_that_holds_no_password(run, arguments, status, words):
    ended, said = run(*arguments)
    assert (ended, said.count("\n")) == (status, 1)
    assert words in said
    assert "hunter2" not in said


def test_a_commands_own_exit_status_comes_through(run):
    assert run("upscale", "missing.mp4", "-o", "b.mp4")[0] == 1


def test_ctrl_c_while_loading_is_quiet():
    program = """
import signal, sys
sys.addaudithook(lambda event, details: event == "import" and details[0] == "typer" and signal.raise_signal(2))
signal.signal(2, signal.default_int_handler)
from stream_sr.__main__ import main
main()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (result.returncode, result.stderr) == (130, b"")
