"""The papers' methods, on generated scenes whose truth is known."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from stream_sr import StreamSRError, Upscaler
from stream_sr.methods import dictionary, flow_map, mlp_pnn, tikhonov, tv
from stream_sr.methods import map as hardie
from stream_sr.methods.burst import MULTI_FRAME_METHODS, make_burst, register_burst
from stream_sr.methods.lle import embedding_weights
from stream_sr.methods.planes import blur, enlarge, shrink
from stream_sr.metrics import edge_width, psnr
from stream_sr.models import mlp_pnn as network
from stream_sr.settings import MOTIONS
from tests.shaken import SINGLE_FRAME_METHODS, scene, shaken


def gain_db(picture, small, truth):
    plain = enlarge(small, len(truth) // len(small))
    return psnr(255 * picture, 255 * truth, border=8) - psnr(255 * plain, 255 * truth, border=8)


def burst_of(frames, kind="flow"):
    return register_burst(frames[0], [frames[1:]], kind)


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("method", SINGLE_FRAME_METHODS)
def test_single_frame_methods_beat_nearest_and_at_x2_bicubic(method, scale):
    truth = scene(192)
    small = shrink(truth, scale)
    ours, nearest = (gain_db(Upscaler(scale, method=name)(small), small, truth) for name in (method, "nearest"))
    assert ours > (0 if scale == 2 else nearest + 0.5) > nearest


@pytest.mark.parametrize("method", ["gpp", "gpp-freeman", "tv"])
def test_edge_methods_narrow_edges_and_still_shrink_to_the_input(method):
    truth = scene(128)
    small = shrink(truth, 2)
    ours, plain = Upscaler(method=method)(small), enlarge(small, 2)
    assert edge_width(255 * ours, 255 * truth) < 0.97 * edge_width(255 * plain, 255 * truth)
    assert psnr(255 * shrink(ours, 2), 255 * small) > psnr(255 * shrink(plain, 2), 255 * small) + 3


def test_the_spectral_term_keeps_texture_that_total_variation_alone_flattens():
    truth = 0.5 + blur(np.random.default_rng(0).normal(0, 0.2, (96, 96)).astype("f"), 1)
    small = shrink(truth, 2)
    assert gain_db(tv.upscale(small, 2), small, truth) > gain_db(tv.upscale(small, 2, spectral=0), small, truth) + 0.2


@pytest.mark.parametrize("method", ["mlp-pnn", "map", "tikhonov", "flow-map"])
def test_multi_frame_methods_beat_bicubic_on_a_shifting_feed(method):
    truth = scene(96)
    frames, _ = shaken(truth, 2, 10, noise=2)
    upscaler = Upscaler(method=method)
    results = [upscaler(frame) for frame in frames[::-1]]
    assert gain_db(results[-1], frames[0], truth) > 2
    upscaler.reset()
    np.testing.assert_array_equal(upscaler(frames[-1]), results[0])


@pytest.mark.parametrize("method", MULTI_FRAME_METHODS)
def test_nothing_shows_through_a_cut(method):
    upscaler, after = Upscaler(method=method), shrink(scene(96, seed=1), 2)
    for frame in shaken(scene(96), 2, 4)[0]:
        upscaler(frame)
    np.testing.assert_array_equal(upscaler(after), Upscaler(method=method)(after))


@pytest.mark.parametrize("method", SINGLE_FRAME_METHODS + MULTI_FRAME_METHODS)
@settings(derandomize=True, deadline=None, max_examples=8)
@given(height=st.integers(1, 19), width=st.integers(1, 19), scale=st.integers(2, 4), level=st.integers(0, 255))
def test_any_size_works_and_a_flat_frame_stays_flat(method, height, width, scale, level):
    upscaler = Upscaler(scale, method=method)
    for frame in np.random.default_rng(level).random((3, height, width), np.float32):
        assert np.isfinite(upscaler(frame)).all()
    upscaler.reset()
    for _ in range(2):
        large = upscaler(np.full((height, width), level, np.uint8))
        np.testing.assert_array_equal(large, np.full((height * scale, width * scale), level))


@pytest.mark.parametrize("kind", MOTIONS)
def test_registration_finds_shifts_to_a_twentieth_of_a_pixel(kind):
    frames, shifts = shaken(scene(192), 3, 8, noise=2, reach=3)
    assert np.abs(burst_of(frames, kind).cells - shifts[..., None, None]).mean() < 0.05


@pytest.mark.parametrize("kind", ["affine", "homography", "flow"])
def test_zoom_rotation_and_changing_exposure_are_followed(kind):
    truth = scene(144)
    moves = (cv2.getRotationMatrix2D((50, 90), 0.7 * k, 1 + 0.006 * k) for k in range(10))
    views = (cv2.warpAffine(truth, move, None, None, cv2.INTER_LANCZOS4, cv2.BORDER_REFLECT) for move in moves)
    frames = np.stack([shrink(view, 2) + 0.01 * k for k, view in enumerate(views)])
    assert gain_db(flow_map.fuse(burst_of(frames, kind), 2), frames[0], truth) > 3


@pytest.mark.parametrize("period", [7, 10, 16])
def test_registration_holds_on_an_aliased_grid(period):
    y, x = np.indices((210, 210)) % period
    truth = blur(np.where((y < 2) | (x < 2), 0.2, 0.8).astype("f"), 0.6)
    frames = shaken(truth, 3, 20, noise=2, reach=0.45)[0][:, 5:-5, 5:-5].copy()
    assert gain_db(flow_map.fuse(burst_of(frames), 3), frames[0], truth[15:-15, 15:-15]) > 4


def test_flow_map_keeps_what_only_the_reference_shows_and_nothing_that_it_does_not():
    truth = scene(128)
    truth[20:108, 20:60] = 0.5
    clean, _ = shaken(truth, 2, 12, noise=4)
    frames = clean.copy()
    frames[0, 20:23, 18:21] -= 30 / 255
    frames[1:, 38:46, 16:24] -= 60 / 255
    change = 255 * shrink(flow_map.fuse(burst_of(frames), 2) - flow_map.fuse(burst_of(clean), 2), 2)
    assert change[20:23, 18:21].mean() < -24
    assert abs(change[38:46, 16:24].mean()) < 3


def test_flow_map_makes_no_texture_out_of_frames_that_disagree():
    truth = blur(scene(128), 2)
    frames, _ = shaken(truth, 2, 12)
    frames[1:] += [blur(blotches, 1) for blotches in np.random.default_rng(0).normal(0, 0.03, (11, 64, 64)).astype("f")]
    assert gain_db(flow_map.fuse(burst_of(frames), 2), frames[0], truth) > -1


def test_tikhonov_reaches_the_solution_that_map_converges_to():
    burst = burst_of(shaken(scene(96), 3, 25, noise=5)[0], "translation")
    converged = hardie.fuse(burst, 3, rounds=20, reregister=False)
    assert psnr(255 * tikhonov.fuse(burst, 3), 255 * converged, border=4) > 55


def test_map_repairs_a_poor_registration():
    truth = scene(96)
    burst = burst_of(shaken(truth, 2, 12, noise=1)[0], "translation")
    errors = np.random.default_rng(0).normal(0, 0.15, (11, 2, 1, 1))
    burst.cells[1:] += errors
    burst.motion[1:] += errors
    fixed, joint = (gain_db(hardie.fuse(burst, 2, reregister=flag), burst.frames[0], truth) for flag in (False, True))
    assert joint > fixed + 1


def test_mlp_pnn_has_most_of_the_gain_of_a_converged_map():
    truth = scene(144)
    burst = burst_of(shaken(truth, 3, 25, noise=10)[0], "translation")
    assert burst.noise * 255 == pytest.approx(10, rel=0.15)
    ours, theirs = mlp_pnn.fuse(burst, 3), hardie.fuse(burst, 3, rounds=10)
    assert gain_db(ours, burst.frames[0], truth) > 0.75 * gain_db(theirs, burst.frames[0], truth) > 3


def test_training_beats_the_nearest_pixel_and_the_kernel_widens_with_noise():
    rng, pictures, widths = np.random.default_rng(0), [255 * scene(128)], []
    for noise in (0, 20):
        patterns, unseen = (network.make_patterns(pictures, 1500, noise, rng) for _ in range(2))
        table = network.kernel_table(network.train_kernel(patterns, rng, restarts=2, steps=40))
        assert unseen.error(table) < unseen.error(None) / 1.3
        widths.append(table.mean())
    assert widths[1] > 2 * widths[0]
    assert (np.diff(network.shipped()["tables"].mean(1)) > 0).all()


def test_a_fitted_filter_keeps_grey_levels_and_sharpens_less_under_noise():
    pictures = [255 * scene(128, seed) for seed in range(6)]
    quadrants = network.fit_filters(pictures, network.shipped()["tables"], 2, np.random.default_rng(0))
    filters = np.pad(quadrants, ((0, 0), (0, 0), (0, 0), (3, 0), (3, 0)), "reflect")
    np.testing.assert_allclose(filters.sum((3, 4)), 1, atol=1e-4)
    assert (filters[0, -1, -1] ** 2).sum() > (filters[-1, -1, -1] ** 2).sum()


@pytest.mark.parametrize("noise", [5, 10, 20])
def test_mlp_pnn_smooths_a_faint_scene_as_well_as_map_does(noise):
    truth = 0.4 + scene(144) / 6
    frames, shifts = shaken(truth, 3, 25, noise=noise)
    burst = make_burst(frames, np.tile(shifts.astype("f")[..., None, None], (12, 12)), "translation")
    ours, theirs = (gain_db(method.fuse(burst, 3), frames[0], truth) for method in (mlp_pnn, tikhonov))
    assert ours > theirs - 0.5


def test_embedding_weights_rebuild_a_point_between_its_neighbours():
    neighbours = np.random.default_rng(0).normal(size=(5, 10)).astype("f")
    mix = np.array([0.4, 0.3, 0.2, 0.1, 0], "f")
    np.testing.assert_allclose(embedding_weights(mix @ neighbours, neighbours), mix, atol=0.02)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    path = tmp_path_factory.mktemp("dictionary") / "shapes.safetensors"
    dictionary.train([scene(192, seed) for seed in range(1, 5)], 2, path, 0)
    return path


@pytest.mark.parametrize("method", ["freeman", "lle", "gpp-freeman"])
def test_a_learned_dictionary_serves_a_frame_too_small_to_learn_from(learned, method):
    truth = scene(96)[30:56, 30:56]
    small = shrink(truth, 2)
    alone, taught = (gain_db(Upscaler(method=method, model=model)(small), small, truth) for model in (None, learned))
    assert taught > alone + 0.2


def test_training_a_dictionary_is_seeded_and_needs_detail(learned, tmp_path):
    dictionary.train([scene(192, seed) for seed in range(1, 5)], 2, tmp_path / "again", 0)
    np.testing.assert_array_equal(load_file(tmp_path / "again")["details"], load_file(learned)["details"])
    with pytest.raises(StreamSRError, match="0 patches"):
        dictionary.train([np.zeros((64, 64), "f"), np.ones((3, 3), "f")], 2, tmp_path / "flat", 0)


def test_a_dictionary_of_format_1_opens_and_means_the_same(tmp_path):
    def jumble(*shape):
        return np.sin(np.arange(np.prod(shape)) ** 2.0).reshape(shape).astype("f")

    atoms = jumble(6, 10) / np.linalg.norm(jumble(6, 10), axis=1, keepdims=True)
    tensors = {"basis": jumble(10, 7, 7), "atoms": atoms, "details": jumble(6, 14, 14) / 10}
    save_file(tensors, tmp_path / "old", {"format": "stream-sr dictionary 1", "recipe": "made up"})
    large = Upscaler(method="freeman", model=tmp_path / "old")(0.5 + jumble(12, 12) / 4)
    from_version_0_1_0 = [89.91, 118.6, 147.25, 177.97, 191.48, 171.67]  # Bicubic differs by 0.8 to 9.5 levels.
    np.testing.assert_allclose(255 * large[10, 8:14], from_version_0_1_0, atol=0.05)


def test_bad_dictionaries_are_refused(learned, tmp_path):
    tensors, tags = load_file(learned), {"format": dictionary.FORMAT}
    (tmp_path / "text").write_text("not a model")
    save_file(tensors, tmp_path / "newer", {"format": "stream-sr dictionary 2"})
    save_file({**tensors, "atoms": tensors["atoms"][:5]}, tmp_path / "short", tags)
    save_file({**tensors, "details": tensors["details"] * np.nan}, tmp_path / "nan", tags)
    save_file({"atoms": tensors["atoms"]}, tmp_path / "partial", tags)
    for name in ("absent", "text", "newer", "short", "nan", "partial"):
        with pytest.raises(StreamSRError, match=name):
            Upscaler(method="lle", model=tmp_path / name)
    with pytest.raises(StreamSRError, match="learned for 2x"):
        Upscaler(3, method="lle", model=learned)
