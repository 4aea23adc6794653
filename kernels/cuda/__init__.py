"""The Triton back end: each function of `reference`, for one frame at a time, with the net's tensors in float16."""

from stream_sr.kernels.cuda.common import NET_DTYPE as NET_DTYPE
from stream_sr.kernels.cuda.ecc import ecc_step, rigid_flow
from stream_sr.kernels.cuda.flow import chain, flow_step, inherit_flow, pyramid_level
from stream_sr.kernels.cuda.fuse import estimate_noise, fuse
from stream_sr.kernels.cuda.planes import enlarge, pack, unpack
from stream_sr.kernels.cuda.restore import compose, prepare_layer, run_net
from stream_sr.kernels.cuda.sharpen import sharpen
from stream_sr.kernels.reference import copy, split_luma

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
