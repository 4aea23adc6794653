import pickle
import re

import av
import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from bench.parity import moving_scene
from stream_sr import Upscaler
from stream_sr.cli import app
from stream_sr.errors import ModelError
from stream_sr.models import store
from stream_sr.settings import PRESETS, SCALES, shipped_model
from stream_sr.train import job

SHIPPED = shipped_model("fast", 2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for seed in range(2):
        cv2.imwrite(str(folder / f"{seed}.png"), (moving_scene(150, 140, 1, seed)[0] * 255).byte().numpy())
    with av.open(str(folder / "clip.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=100, height=80, pix_fmt="gray")
        for luma in (moving_scene(80, 100, 12) * 255).byte().numpy():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(luma, "gray")))
        container.mux(stream.encode())
    return folder


def train(*arguments):
    return CliRunner().invoke(app, ["train", "--preset", "fast", "--device", "cpu", *map(str, arguments)])


def test_training_from_scratch_learns_and_the_model_loads(data, tmp_path):
    result = train(data, "-o", tmp_path / "own.safetensors", "--scratch", "--steps", 40, "--credit", "ward 5")
    before, after = map(float, re.findall(r"([\d.]+) dB", result.stdout))
    assert after > before + 0.1
    model = store.load(tmp_path / "own.safetensors", 2)
    assert (model.credit, model.recipe["steps"], model.recipe["clips"]) == ("ward 5", 40, 1)
    upscaler = Upscaler(model=tmp_path / "own.safetensors")
    assert upscaler(np.zeros((8, 8), np.uint8)).shape == (16, 16)
    assert upscaler.description != Upscaler().description


def test_fine_tuning_is_seeded_and_keeps_the_parents_credit(data, tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        assert train(data, "-o", tmp_path / name, "--steps", 1, "--seed", seed).exit_code == 0
    a, b, c = (load_file(tmp_path / name)["convs.0.weight"] for name in "abc")
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    parent, child = store.load(SHIPPED, 2), store.load(tmp_path / "a", 2)
    assert (child.credit, child.recipe["after"]) == (parent.credit, parent.recipe)


def test_an_interrupted_run_leaves_a_checkpoint_to_go_on_from(data, tmp_path, monkeypatch):
    def interrupted(trainers, limit_seconds):
        trainers[0].step(0.5)
        yield 0.5
        raise KeyboardInterrupt

    output, checkpoint = tmp_path / "m.safetensors", tmp_path / "m.checkpoint.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(job, "CHECKPOINT_SECONDS", 0)
        patch.setattr(job, "train", interrupted)
        assert train(data, "-o", output, "--steps", 2).exit_code != 0
    assert list(tmp_path.iterdir()) == [checkpoint]
    assert train(data, "-o", output, "--steps", 1, "--model", checkpoint).exit_code == 0
    assert list(tmp_path.iterdir()) == [output]


def test_training_refuses_before_any_work(data, tmp_path):
    (tmp_path / "taken").write_text("mine")
    assert "--overwrite" in str(train(data, "-o", tmp_path / "taken").exception)
    assert "also an input" in str(train(data, "-o", data / "0.png", "--overwrite").exception)
    assert "no pictures" in str(train(tmp_path, "-o", tmp_path / "m").exception)
    assert "too little" in str(train(data / "0.png", "-o", tmp_path / "m").exception)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("preset", PRESETS)
def test_shipped_weights_carry_their_recipe_and_credit(preset, scale):
    model = store.load(shipped_model(preset, scale), scale)
    assert model.recipe["steps"] > 100
    assert "Blender Foundation" in model.credit


@settings(max_examples=25)
@given(st.floats(0, 0.999), st.booleans())
def test_a_cut_or_altered_model_is_refused_by_name(tmp_path_factory, place, cut):
    path, content = tmp_path_factory.mktemp("model") / "hurt.safetensors", bytearray(SHIPPED.read_bytes())
    weights = 8 + int.from_bytes(content[:8], "little")
    content[weights + int(place * (len(content) - weights))] ^= 1
    path.write_bytes(content[: int(place * len(content))] if cut else content)
    with pytest.raises(ModelError, match=r"hurt\.safetensors is damaged"):
        Upscaler(model=path)


def test_a_wrong_model_is_refused_with_the_cause(tmp_path):
    with safe_open(SHIPPED, "pt") as file:
        save_file(load_file(SHIPPED), tmp_path / "later", file.metadata() | {"format_version": "2"})
    save_file({"x": torch.zeros(1)}, tmp_path / "foreign")
    for path, words in [
        (shipped_model("fast", 3), "trained for x3, but x2"),
        (tmp_path / "later", "format version 2"),
        (tmp_path / "foreign", "not a fusion model"),
        (tmp_path / "absent", "not a file"),
    ]:
        with pytest.raises(ModelError, match=words):
            Upscaler(model=path)


def test_loading_a_pickle_runs_no_code(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ModelError, match=r"model\.pt"):
        Upscaler(model=tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()
