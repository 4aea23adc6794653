"""The layouts and constants that every back end shares.

Images are float32 (batch, height, width) in 0..1, coordinates are (y, x), pixel centres lie on integers, and a read
past an edge repeats the edge. Only the reference takes a batch of more than one frame.
"""

from typing import NamedTuple

from torch import Tensor

CELL = 4  # Input pixels per side of a cell, which has one flow vector: its warp is then plain vector loads.
BLOCK = 2  # Input pixels per side of a block, the net's pixel: twice the reach and a quarter of the memory traffic.
NOISE_REGION = 32  # Input pixels per side of a noise estimate: local enough to follow brightness and borders.
NOISE_PATCH = 8  # Pixels per side of the patches within a region, of which the smoothest count most.
NOISE_FLOOR = 0.25  # In 8-bit levels: about the rounding noise of 8-bit video.
NOISE_PRIOR = 1e-6  # Makes a wholly flat region read as NOISE_FLOOR.
NOISE_BINS, NOISE_OCTAVES = 16, 6  # The kernel table's rows span 0.25 to 16 levels.
DISTANCE_BINS = 32  # Its columns span squared distances of 0 to 0.5 input pixels.
LEVEL = 1 / 255
FLOOR_VARIANCE, TINY_VARIANCE = (NOISE_FLOOR * LEVEL) ** 2, 1e-12
FEATURE_GAIN = 16.0  # Brings typical detail near 1, where the net's weights and float16 are well used.
CUES = 4  # Per block: noise, whether it moves, the earlier frames' share, visibility of the last output.
GATES = 4  # Per input pixel, in the net's verdict; see `reference.compose`.
MOVING_PX2 = 0.04  # The squared motion at which the cue for "moves" is half on.
VISIBILITY_CUTOFF = 4.0  # Steepens visibility past a clear mismatch, so that what has gone leaves no ghost.
CUBIC = -0.75  # The cubic convolution parameter of OpenCV and torch.

MOTION_SIZE = 9  # (ty, tx, ayy, ayx, axy, axx, hy, hx, correlation): a homography minus the identity, and its fit.
ECC_DAMPING = 1e-3  # Relative; keeps a step short along directions that the picture says little about.
ECC_FLAT = (2 * LEVEL) ** 2  # Two pictures with less variance than this count as alike.
CUT_CORRELATION = 0.5  # Registered frames that correlate less than this belong to different shots.
FLASH = 14 * LEVEL  # A cell whose brightness jumps by this much has another contrast too, and starts afresh.

FLOW_DAMPING = (0.5 * LEVEL) ** 2  # A cell with a weaker gradient than this mostly keeps its flow.
BRIGHTNESS_DAMPING = 0.3  # Holds back the brightness term, which a plain ramp cannot tell from motion.
FLOW_OUTLIER = LEVEL**2  # A cell's vote falls once its mismatch passes this.
REFINE_OUTLIER = (3 * LEVEL) ** 2  # The same for unsmoothed pixels.
FLOW_NEIGHBOUR_CELLS = 2  # Nearer neighbours share most of a cell's window, and so have nothing new to offer.
FLOW_LOYALTY = 0.6  # Another flow must cut the mismatch to this share, or noise would pick one at random.
FLOW_MAX_STEP_PX = 1.5  # Linearisation holds no further.

PROFILE_REACH = 3  # Output pixels walked each way along a gradient profile.
PROFILE_MAX_SIGMAS = 2.5  # The ratio of profiles is held constant beyond this many deviations from the edge.
PROFILE_FAINT = (12 * LEVEL) ** 2  # Edges lower than this may be noise, and are sharpened less.
PROFILE_FALLOFF = 4.0  # A gradient counts for at most this many times the one before: a profile ends at a zero.
REBUILD_STEP = 0.25  # The longest stable descent step on the gradient mismatch.


class Grid(NamedTuple):
    """Places a pyramid level in the frame's own units, -1..1 along its longer side: origin + step * index."""

    origin_y: float
    origin_x: float
    step: float


class FusionWeights(NamedTuple):
    table: Tensor  # (NOISE_BINS, DISTANCE_BINS): the MLP's kernel, all positive.
    visibility: Tensor  # (2, 3): for the last output and for the window, the weights of pixel, cell and texture.
    age: Tensor  # (window,): how much each earlier frame counts.


class Layer(NamedTuple):
    weight: Tensor  # (out, in, 3, 3), or as `prepare_layer` left it.
    bias: Tensor


def feature_channels(scale: int, *, window: bool) -> int:
    """Per block: the cues, its own pixels, the last output's detail and, with a window, the fused detail."""
    return BLOCK**2 + CUES + (1 + window) * (BLOCK * scale) ** 2


def verdict_channels(scale: int) -> int:
    """Per block: the gates of each input pixel and a residual for each output pixel, padded to whole vectors."""
    return -(-(GATES * BLOCK**2 + (BLOCK * scale) ** 2) // 8) * 8


def cells(image: Tensor, side: int = CELL) -> tuple[int, int]:
    """How many squares it takes to cover an image, down and across."""
    return -(-image.shape[-2] // side), -(-image.shape[-1] // side)
