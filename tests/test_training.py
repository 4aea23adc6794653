import pickle
import re
from itertools import pairwise
from pathlib import Path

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

from bench.clips import degrade
from bench.parity import moving_scene
from bench.scoreboard import frame_psnrs, upscaled
from stream_sr import Upscaler
from stream_sr.cli import app
from stream_sr.errors import ModelError
from stream_sr.kernels import reference
from stream_sr.kernels.cpu import backprop
from stream_sr.kernels.spec import Layer
from stream_sr.models import pool, store, tuning
from stream_sr.models.network import FusionNet
from stream_sr.models.scenes import FRAMES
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
    result = train(
        data, "-o", tmp_path / "own.safetensors", "--scratch", "--steps", 40, "--batch", 3, "--credit", "ward 5"
    )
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


def test_fine_tuning_on_the_cpu_mends_a_damaged_net(data, tmp_path):
    model = store.load(SHIPPED, 2)
    model.net.layers()[-1].bias.data.add_(0.2)
    (tmp_path / "off").write_bytes(store.serialise(model.net, recipe={}, credit=""))
    result = train(data, "-o", tmp_path / "m", "--model", tmp_path / "off", "--steps", 50, "--batch", 6, "--rate", 5e-4)
    before, after = map(float, re.findall(r"([\d.]+) dB", result.stdout))
    assert after > before + 0.3


@settings(max_examples=6)
@given(st.integers(1, 13), st.integers(1, 60), st.sampled_from([(24, 16, 32), (44, 16, 56)]))
def test_the_cpu_nets_gradients_match_autograds(height, width, channels):
    torch.manual_seed(height)
    layers = [Layer(torch.randn(b, a, 3, 3) / 10, torch.randn(b)) for a, b in pairwise(channels)]
    parameters = [each.requires_grad_() for layer in layers for each in layer]
    features, slope = (torch.randn(1, height, width, count) for count in channels[::2])
    ours, expected = (
        torch.autograd.grad(k.run_net(features, layers), parameters, slope) for k in (backprop, reference)
    )
    # Rounding can tip a ReLU, and with it one pixel's share of the gradient.
    assert all((a - b).norm() < 0.01 * b.norm() for a, b in zip(ours, expected, strict=True))


@pytest.mark.parametrize("seed", range(8))
def test_a_turned_sequence_keeps_its_flow(seed):
    def links(low):
        return pool.register_loops(low[None] / 255, 1)[0][0]

    low = (moving_scene(64, 64, FRAMES) * 255).byte()
    turned = tuning.turned(pool.Pool(low, low, low, links(low), low, low), np.random.default_rng(seed))
    assert (turned.links - links(turned.low))[1:, 0, :2].abs().median() < 0.05


def test_an_unreadable_file_in_a_folder_is_passed_over_but_a_named_one_is_not(data, tmp_path):
    (tmp_path / "empty.mp4").touch()
    result = train(data, tmp_path, "-o", tmp_path / "m", "--steps", 1)
    assert result.exit_code == 0
    assert re.search(r"passed over: .*empty\.mp4", result.stderr)
    assert "empty.mp4" in str(train(data, tmp_path / "empty.mp4", "-o", tmp_path / "n").exception)


def test_a_model_of_format_1_opens_whole(monkeypatch):
    """The file is the `fast` x3 model of release 0.1.0. The PSNR is what that release gave with it."""
    monkeypatch.setattr(FusionNet, "cautious_weights", FusionNet.fusion_weights)
    path = Path(__file__).parent / "stored" / "fusion_v1.safetensors"
    truth = (moving_scene(72, 96, 3) * 255).byte().numpy()
    upscaler = Upscaler(3, "fast", model=path, motion="affine")
    large = upscaled(upscaler, degrade(truth, 3, "noisy"))
    assert frame_psnrs(large, truth) == pytest.approx([30.093, 30.838, 31.017], abs=0.02)  # AMX computes in bfloat16.
    assert "Blender Foundation" in store.load(path).credit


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
        save_file(load_file(SHIPPED), tmp_path / "later", file.metadata() | {"format_version": "3"})
    save_file({"x": torch.zeros(1)}, tmp_path / "foreign")
    for path, words in [
        (shipped_model("fast", 3), "trained for x3, but x2"),
        (tmp_path / "later", "format version 3"),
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
