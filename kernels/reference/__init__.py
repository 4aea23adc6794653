"""The definition of every operation, in plain differentiable torch that runs on any device."""

from stream_sr.kernels.reference.fuse import estimate_noise, fuse
from stream_sr.kernels.reference.planes import copy, denoise, enlarge, pack, split_luma, unpack
from stream_sr.kernels.reference.register import (
    chain,
    ecc_step,
    flow_step,
    inherit_flow,
    pyramid_level,
    refine_flow,
    rigid_flow,
)
from stream_sr.kernels.reference.restore import compose, prepare_layer, run_net
from stream_sr.kernels.reference.sharpen import sharpen

__all__ = [
    "chain",
    "compose",
    "copy",
    "denoise",
    "ecc_step",
    "enlarge",
    "estimate_noise",
    "flow_step",
    "fuse",
    "inherit_flow",
    "pack",
    "prepare_layer",
    "pyramid_level",
    "refine_flow",
    "rigid_flow",
    "run_net",
    "sharpen",
    "split_luma",
    "unpack",
]
