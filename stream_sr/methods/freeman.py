"""Example-based enlargement (Freeman, Jones and Pasztor), with dense patches in place of belief propagation."""

from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree

from stream_sr.kernels.cpu.patches import best_atoms
from stream_sr.methods import dictionary
from stream_sr.methods.dictionary import Dictionary
from stream_sr.methods.planes import Plane, SingleFrame, enlarge
from stream_sr.settings import Settings

SLACK = 3.0  # A match may be 1 + SLACK times as far as the nearest. Most are far closer than that.


def detail(luma: Plane, scale: int, learned: Dictionary | None, stride: int = 1) -> Plane:
    """What the nearest example of each patch adds to bicubic: from `learned`, or else from the input itself."""
    examples = learned or dictionary.of_input(luma, scale, clustered=False)
    if not len(examples.atoms):
        return np.zeros(np.multiply(luma.shape, scale), np.float32)
    features = examples.features(luma, stride)
    if learned:
        indices, gains = best_atoms(features, examples.atoms)
    else:
        tree = KDTree(_upright(examples.atoms), balanced_tree=False)
        indices = tree.query(_upright(features.mT), eps=SLACK, workers=torch.get_num_threads())[1].astype(np.int32)
        gains = np.vecdot(features.mT, examples.atoms[indices])
    return examples.blend(indices[..., None], gains[..., None], luma.shape, stride)


def _upright(features: Plane) -> Plane:
    """Scale to unit length with a positive first feature, so that a patch and its negative meet."""
    return features / np.copysign(np.linalg.norm(features, axis=-1, keepdims=True) + 1e-9, features[..., :1])


def upscale(luma: Plane, scale: int, learned: Dictionary | None = None) -> Plane:
    return enlarge(luma, scale) + detail(luma, scale, learned)


def create(settings: Settings, device: torch.device) -> SingleFrame:
    return SingleFrame(partial(upscale, scale=settings.scale, learned=dictionary.load(settings.model, settings.scale)))
