"""The default still: `flow-map`'s estimate where the frames bear it out, and another picture elsewhere.

Solving for the scene wins by several dB on sharp, aliased video that registers well. On soft, grainy or compressed
video, and round whatever moves by itself, a learned prior does. One frame often holds both kinds.
"""

import numpy as np

from stream_sr.kernels.spec import LEVEL
from stream_sr.methods import flow_map
from stream_sr.methods.burst import Burst
from stream_sr.methods.planes import Plane, blur, enlarge, shrink

REGION_LR_PX = 4  # The deviation of the window in which errors are compared.
ROUNDING = (0.3 * LEVEL) ** 2  # Smaller squared errors than 8-bit rounding leaves say nothing.
MOST_FRAMES = 16  # More add little evidence: they repeat the positions, and the errors, of the first.
MOST_NOISE = 0.6  # The share of an error that may be put down to noise, whose estimate is rough.
EVEN_ODDS = 50  # The evidence at which both count alike. More favours soft video, and less sharp video.
BLANK = (0.03 * LEVEL) ** 2  # Where the reference has less texture, a net's faint pattern would show in 16 bits.
FAINT = (0.75 * LEVEL) ** 2  # What was taken from the reference is put back if it is this faint: it may be grain.


def fuse(burst: Burst, scale: int, rival: Plane) -> Plane:
    """`rival` is the reference enlarged by other means."""
    estimate = flow_map.reconstruct(burst, scale)
    visible = blur(estimate.weights[1:].sum(0), REGION_LR_PX)

    def errors(picture: Plane) -> tuple[Plane, Plane]:
        """Against the reference, and against the other frames."""
        own = blur((burst.frames[0] - shrink(picture, scale)) ** 2, REGION_LR_PX) + ROUNDING
        return own, blur(estimate.misfit(picture), REGION_LR_PX) + ROUNDING * (visible + 1e-3)

    (own, others), (rival_own, rival_others) = errors(estimate.picture), errors(rival)
    unexplained = others - np.minimum(burst.noise**2 * visible, others) * MOST_NOISE
    # The solver fits the other frames better even when it is wrong. The reference is the stricter test: it has no
    # error of registration, and the others outvote it. The larger the scale, the less a prior can guess.
    evidence = (rival_others - others).clip(0) / unexplained * visible.clip(max=MOST_FRAMES)
    evidence *= (scale * rival_own / own) ** 2
    texture = blur((burst.frames[0] - blur(burst.frames[0], 1)) ** 2, REGION_LR_PX)
    share = EVEN_ODDS / (EVEN_ODDS + evidence) * texture / (texture + BLANK)
    picture = estimate.picture + enlarge(share, scale, "bilinear") * (rival - estimate.picture)
    taken = burst.frames[0] - shrink(picture, scale)
    return picture + enlarge(taken / (1 + (blur(taken**2, REGION_LR_PX) / FAINT) ** 2), scale)
