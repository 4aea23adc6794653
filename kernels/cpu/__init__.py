"""The numba back end: each function of `reference`, threaded and vectorised, for one frame at a time."""

from stream_sr.kernels.cpu import amx, winograd
from stream_sr.kernels.cpu.compose import compose
from stream_sr.kernels.cpu.ecc import ecc_step, rigid_flow
from stream_sr.kernels.cpu.flow import chain, flow_step, inherit_flow, pyramid_level
from stream_sr.kernels.cpu.fuse import fuse
from stream_sr.kernels.cpu.noise import estimate_noise
from stream_sr.kernels.cpu.planes import copy, enlarge, pack, split_luma, unpack
from stream_sr.kernels.cpu.sharpen import sharpen

_net = amx if amx.available() else winograd
prepare_layer, run_net = _net.prepare_layer, _net.run_net

__all__ = [
    "chain",
    "compose",
    "copy",
    "ecc_step",
    "enlarge",
    "estimate_noise",
    "flow_step",
    "fuse",
    "inherit_flow",
    "pack",
    "prepare_layer",
    "pyramid_level",
    "rigid_flow",
    "run_net",
    "sharpen",
    "split_luma",
    "unpack",
]
