"""Neighbour embedding (Chang, Yeung and Xiong): mix the details of several atoms as their features mix to the patch."""

from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree

from stream_sr.methods import dictionary
from stream_sr.methods.dictionary import Dictionary
from stream_sr.methods.planes import Plane, SingleFrame, enlarge
from stream_sr.settings import Settings

NEIGHBOURS = 5
STRIDE = 2  # Neighbouring patches share five of their seven columns.
RIDGE = 0.01  # Relative; keeps the weights small when the neighbours are nearly alike.


def embedding_weights(points: Plane, neighbours: Plane) -> Plane:
    """The weights (..., K), summing to 1, by which `neighbours` (..., K, D) best rebuild `points` (..., D)."""
    offsets = neighbours - points[..., None, :]
    gram = offsets @ offsets.mT
    gram += np.eye(gram.shape[-1], dtype=np.float32) * (RIDGE * np.linalg.trace(gram) + 1e-6)[..., None, None]
    weights = np.linalg.solve(gram, np.ones(gram.shape[-1], np.float32))
    return weights / weights.sum(-1, keepdims=True)


def upscale(luma: Plane, scale: int, learned: Dictionary | None = None) -> Plane:
    examples = learned or dictionary.of_input(luma, scale, clustered=True)
    count = len(examples.atoms)
    if count < NEIGHBOURS:
        return enlarge(luma, scale)
    features = examples.features(luma, STRIDE).mT
    lengths = np.linalg.norm(features, axis=-1, keepdims=True)
    points = features / (lengths + 1e-9)
    atoms = np.concatenate([examples.atoms, -examples.atoms])
    nearest = KDTree(atoms).query(points, NEIGHBOURS, eps=0.5, workers=torch.get_num_threads())[1]
    weights = embedding_weights(points, atoms[nearest]) * lengths
    gains = np.where(nearest < count, weights, -weights)
    return enlarge(luma, scale) + examples.blend((nearest % count).astype(np.int32), gains, luma.shape, STRIDE)


def create(settings: Settings, device: torch.device) -> SingleFrame:
    return SingleFrame(partial(upscale, scale=settings.scale, learned=dictionary.load(settings.model, settings.scale)))
