"""One best picture from the frames round a moment."""

from dataclasses import asdict, dataclass

import cv2
import numpy as np

from stream_sr.excerpt import Excerpt
from stream_sr.methods import INTERPOLATIONS, dictionary, module_of, referee
from stream_sr.methods.burst import MULTI_FRAME_METHODS, Burst, register_burst
from stream_sr.methods.planes import Plane, enlarge
from stream_sr.picture import colours, luma_of, recolour
from stream_sr.settings import Settings
from stream_sr.upscaler import Upscaler


@dataclass(frozen=True)
class Still:
    picture: Plane  # (H, W, 1 or 3) in 0..1
    frames_used: int
    frames_tried: int
    description: str


def _fusion_from_both_sides(burst: Burst, settings: Settings, scale: int) -> Plane:
    """The mean of `fusion`'s pictures of the reference, when each run of frames is played towards it."""
    upscaler, pictures = Upscaler(**asdict(settings)), []
    # The second run is transposed, so that the net's own errors differ too.
    for run, axes in zip(np.split(burst.frames[1:], burst.runs[:1]), ((0, 1), (1, 0)), strict=True):
        upscaler.reset()
        for frame in run[::-1]:
            upscaler(frame.transpose(axes))
        pictures.append(upscaler(burst.frames[0].transpose(axes)).transpose(axes))
    mean = np.average(pictures, 0, np.add(burst.runs, 1, dtype=np.float32))
    height, width = burst.frames.shape[1:]
    return np.asarray(cv2.resize(mean, (width * scale, height * scale), interpolation=cv2.INTER_CUBIC))


def make_still(excerpt: Excerpt, settings: Settings, scale: int, count: int, *, with_flow_map: bool = False) -> Still:
    """Enlarge the chosen frame by `scale` from up to `count` frames. `with_flow_map` makes `fusion` the default still.

    `scale` may exceed that of `settings`, except for `fusion` alone.
    """
    small = colours(excerpt.chosen)
    luma, name = luma_of(small), settings.method
    description = settings.description.replace(
        f"={name} scale={settings.scale} ", f"={'flow-map+' * with_flow_map}{name} scale={scale} "
    )
    used = tried = 1
    if with_flow_map or name in MULTI_FRAME_METHODS:
        # As many from each side, unless one side ends first.
        later = min(len(excerpt.after), max((count - 1) // 2, count - 1 - len(excerpt.before)))
        sides = excerpt.before[: count - 1 - later], excerpt.after[:later]
        burst = register_burst(luma, [[luma_of(colours(frame)) for frame in side] for side in sides], settings.motion)
        if with_flow_map:
            large = referee.fuse(burst, scale, _fusion_from_both_sides(burst, settings, scale))
        else:
            large = module_of(name).fuse(burst, scale)
        used, tried = len(burst.frames), 1 + sum(map(len, sides))
        description += f" frames={used}"
    elif name == "fusion":  # It looks only back.
        upscaler = Upscaler(**asdict(settings))
        for frame in reversed(excerpt.before):
            upscaler(luma_of(colours(frame)))
        large = upscaler(luma)
        used = tried = 1 + len(excerpt.before)
    elif name in INTERPOLATIONS:
        large = enlarge(luma, scale, name)
    elif settings.model:
        large = module_of(name).upscale(luma, scale, dictionary.load(settings.model, scale))
    else:
        large = module_of(name).upscale(luma, scale)
    return Still(recolour(large, small), used, tried, description)
