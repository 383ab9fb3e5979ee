"""Data to try the models on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.utils import check_random_state

__all__ = ["load_patches"]


def load_patches(
    n_patches: int = 10_000,
    patch_size: int = 8,
    *,
    images: Sequence[ArrayLike] | None = None,
    random_state: Any = None,
) -> np.ndarray:
    """Draw grey square patches at random from photographs, and remove each one's mean."""
    rng = check_random_state(random_state)
    grey = [np.atleast_3d(image).mean(axis=2) for image in images or load_sample_images().images]
    shape, share = (patch_size, patch_size), -(-n_patches // len(grey))
    patches = [extract_patches_2d(im, shape, max_patches=share, random_state=rng) for im in grey]
    rows = rng.permutation(np.vstack(patches).reshape(-1, patch_size**2))[:n_patches]
    return rows - rows.mean(axis=1, keepdims=True)
