"""The numba back end: each function of `reference`, threaded and vectorised, for one frame at a time."""

from stream_sr.kernels.cpu import amx, winograd
from stream_sr.kernels.cpu.compose import compose
from stream_sr.kernels.cpu.ecc import ecc_step, rigid_flow
from stream_sr.kernels.cpu.flow import chain, flow_step, inherit_flow, pyramid_level, refine_flow
from stream_sr.kernels.cpu.fuse import fuse
from stream_sr.kernels.cpu.noise import denoise, estimate_noise
from stream_sr.kernels.cpu.planes import copy, enlarge, pack, split_luma, unpack
from stream_sr.kernels.cpu.sharpen import sharpen

_net = amx if amx.available() else winograd
prepare_layer, run_net = _net.prepare_layer, _net.run_net
