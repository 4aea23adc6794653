"""The papers' hot loops against their definitions in NumPy. Tolerances are float32 rounding of sums near 1."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import ndimage

from stream_sr.kernels.cpu import gather, patches, scattered
from stream_sr.methods.dictionary import Dictionary


def any_shape(test):
    sizes = given(height=st.integers(1, 40), width=st.integers(1, 40), scale=st.integers(2, 8))
    return settings(derandomize=True, deadline=None, max_examples=12)(sizes(test))


def random(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def shifted_frames(height, width):
    shifts = 6 * random(4, 2) - 3
    shifts[0] = 0
    return random(4, height, width), shifts, np.broadcast_to(shifts[..., None, None], (4, 2, height, width)).copy()


@any_shape
def test_gather_weighs_the_nearest_pixel_of_each_frame(height, width, scale):
    frames, shifts, motion = shifted_frames(height, width)
    table = np.linspace(1, 0.2, gather.TABLE_SIZE, dtype="f")
    spots = (np.indices((height * scale, width * scale)) + 0.5) / scale - 0.5 + shifts[..., None, None]
    y, x = spots.round().astype(int).swapaxes(0, 1)
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    weights = inside * table[(((spots - spots.round()) ** 2).sum(1) * gather.TABLE_STEPS).round().astype(int)]
    values = frames[np.arange(4)[:, None, None], y % height, x % width]
    # A distance may round to the next entry of the table.
    assert_allclose(gather.gather(frames, motion, table, scale, False), np.average(values, 0, weights), atol=1e-3)
    assert_allclose(gather.gather_shifted(frames, shifts, table, scale), np.average(values, 0, weights), atol=1e-3)
    closest = np.take_along_axis(values, weights.argmax(0)[None], 0)[0]
    assert_allclose(gather.gather(frames, motion, table, scale, True), closest, atol=1e-5)


@any_shape
def test_the_symmetric_filter_is_a_convolution(height, width, scale):
    plane, quadrant = random(height, width), random(scale, scale) / scale**2
    expected = ndimage.convolve(plane, np.pad(quadrant, (scale - 1, 0), "reflect"), mode="nearest")
    assert_allclose(gather.filter_symmetric(plane, quadrant), expected, atol=1e-5)


@any_shape
def test_the_normal_equations_are_those_of_the_residuals(height, width, scale):
    frames, _, motion = shifted_frames(height, width)
    motion += random(*motion.shape)
    weights = random(4, height, width) / 4
    stencil, side = scattered.scatter(frames, motion, weights, scale)
    sensed = random(*side.shape)

    def cost(plane):
        errors = [scattered.residuals(plane, *pair, scale)[0] for pair in zip(frames, motion, strict=True)]
        return (weights * np.square(errors)).sum(dtype=float)

    quadratic = (sensed * (scattered.apply_stencil(stencil, sensed) - 2 * side)).sum(dtype=float)
    assert_allclose(quadratic, cost(sensed) - cost(0 * sensed), rtol=1e-4, atol=1e-4)


@any_shape
def test_patches_are_described_matched_and_averaged(height, width, scale):
    stride, plane = 1 + scale % 2, random(height + 6, width + 6)
    basis, atoms = (random(patches.FEATURES, 7, 7) - 0.5) / 7, random(9, patches.FEATURES) - 0.5
    features = patches.describe(plane, basis, stride)
    windows = sliding_window_view(plane, (7, 7))[::stride, ::stride]
    assert_allclose(features, np.einsum("yxij,fij->yfx", windows, basis), atol=1e-5)

    along = features.mT @ atoms.T
    indices, gains = patches.best_atoms(features, atoms)
    assert_allclose(abs(gains), abs(along).max(2), atol=1e-5)
    assert_allclose(gains, np.take_along_axis(along, indices[..., None], 2)[..., 0], atol=1e-5)

    even = Dictionary(basis, atoms, np.ones((9, 7 * scale, 7 * scale), "f"))
    ones = np.ones_like(even.features(random(height, width), stride)[:, 0, :, None])
    assert_allclose(even.blend(ones.astype(np.int32), ones, (height, width), stride), 1, atol=1e-5)


def test_the_pull_is_towards_the_steeper_edge_only():
    soft, steep = (np.tile(np.array(row, "f"), (5, 1)) for row in ([0, 0, 1, 3, 4, 4], [0, 0, 0, 4, 4, 4]))
    assert patches.steeper_pull(soft, steep)[2].tolist() == [0, 0, -2, 2, 0, 0]
    assert not patches.steeper_pull(steep, steep / 2).any()
