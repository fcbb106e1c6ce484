"""Checks the size of masks, and resizes them for training."""

from pathlib import Path

import numpy as np
import scipy
from jaxtyping import UInt8
from PIL import Image

from followme.errors import UnusableFileError
from followme.tasks.segmentation import metrics


def require_image_size(
    mask_shape: tuple[int, ...], mask_path: Path, image_shape: tuple[int, ...], image_path: Path
) -> None:
    """Raises `UnusableFileError` unless `mask_shape` and `image_shape` have the same height and width."""
    if mask_shape[:2] != image_shape[:2]:
        mask_size, image_size = (f"{shape[1]}x{shape[0]}" for shape in (mask_shape, image_shape))
        raise UnusableFileError(f"{mask_path} is {mask_size}, but {image_path.name} is {image_size}; resize one.")


def resize_labels(labels: UInt8[np.ndarray, "h w"], class_count: int, size: int) -> UInt8[np.ndarray, "size size"]:
    """Returns `labels`, class ids below `class_count`, resized to `size` x `size`.

    Structures thinner than an output pixel are preserved, except in masks of the simulator's shape. Those follow the
    published recipes, which lose such structures.
    """
    if labels.shape == (size, size):
        return labels
    resized = metrics.resize_class_masks(labels, class_count, size).argmax(0).astype(np.uint8)
    if labels.shape == metrics.SIMULATOR_SHAPE or max(labels.shape) <= size:
        return resized
    foreground_ids = np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1
    for class_id in foreground_ids:
        mask = Image.fromarray((labels == class_id).astype(np.float32))
        coverage = np.asarray(mask.resize((size, size), Image.Resampling.BOX))
        is_ridge = (coverage > 0) & (2 * coverage >= scipy.ndimage.maximum_filter(coverage, 3))
        is_near_class = scipy.ndimage.maximum_filter(resized == class_id, 3)
        resized[is_ridge & ~is_near_class] = class_id
    return resized
