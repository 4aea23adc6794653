"""The Triton back end: each function of `reference`, for one frame at a time, with the net's tensors in float16."""

from stream_sr.kernels.cuda.common import NET_DTYPE
from stream_sr.kernels.cuda.ecc import ecc_step, rigid_flow
from stream_sr.kernels.cuda.flow import chain, flow_step, inherit_flow, pyramid_level, refine_flow
from stream_sr.kernels.cuda.fuse import fuse
from stream_sr.kernels.cuda.noise import denoise, estimate_noise
from stream_sr.kernels.cuda.planes import enlarge, pack, split_luma, unpack
from stream_sr.kernels.cuda.restore import compose, prepare_layer, run_net
from stream_sr.kernels.cuda.sharpen import sharpen
from stream_sr.kernels.reference import copy
