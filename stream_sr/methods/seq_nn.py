"""Sequence nearest neighbour: each output site takes the nearest pixel of all the registered frames."""

import numpy as np
import torch

from stream_sr.kernels.cpu.gather import TABLE_SIZE, gather
from stream_sr.methods.burst import Burst, Windowed
from stream_sr.methods.planes import Plane
from stream_sr.settings import Settings

NEARNESS = np.linspace(2, 1, TABLE_SIZE, dtype=np.float32)


def fuse(burst: Burst, scale: int) -> Plane:
    return gather(burst.frames, burst.motion, NEARNESS, scale, True)


def create(settings: Settings, device: torch.device) -> Windowed:
    return Windowed(fuse, settings)
