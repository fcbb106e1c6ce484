"""Finds the subjects of training crops: people, and lookalikes (hard negatives in the hero's colours)."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, UInt8

_COLOUR_BIN_COUNT = 16**3
_COLOUR_BLEED_PIXELS = 4  # JPEG compression tints this margin around the hero with the hero's colours
_PSEUDOCOUNT = 100  # added to each colour's pixel count, so that rare colours get low probabilities


class Box(NamedTuple):
    """The bounding box of an object of `class_id` in the frame at `frame_index`. `bottom` and `right` are exclusive."""

    frame_index: int
    class_id: int
    top: int
    bottom: int
    left: int
    right: int


def find_people(labels: UInt8[np.ndarray, "n h w"]) -> list[Box]:
    """Returns the box of every 8-connected component of each foreground class in `labels`."""
    people = []
    for frame_index, frame_labels in enumerate(labels):
        for class_id, extent in enumerate(scipy.ndimage.find_objects(frame_labels), start=1):
            if extent is None:
                continue
            components, _ = scipy.ndimage.label(frame_labels[extent] == class_id, np.ones((3, 3)))
            y, x = extent[0].start, extent[1].start
            people += [
                Box(frame_index, class_id, y + rows.start, y + rows.stop, x + columns.start, x + columns.stop)
                for rows, columns in scipy.ndimage.find_objects(components)
            ]
    return people


def find_lookalikes(
    images: UInt8[np.ndarray, "n h w 3"], labels: UInt8[np.ndarray, "n h w"], heroes: list[Box], count: int
) -> list[Box]:
    """Returns one-pixel boxes at the non-hero pixels whose colour is most probably the hero's, such as red leaves.

    Each frame contributes at most its best background pixel and its best foreground pixel.

    Args:
        images: The training frames.
        labels: Their class ids.
        heroes: The hero's boxes, from `find_people`.
        count: The maximum number of boxes to return.
    """
    hero_probabilities = _estimate_hero_probabilities(images, labels, heroes)
    heroes_by_frame: dict[int, list[Box]] = defaultdict(list)
    for box in heroes:
        heroes_by_frame[box.frame_index].append(box)
    scored_boxes = []
    half_size_frames = zip(images[:, ::2, ::2], labels[:, ::2, ::2], strict=True)
    for frame_index, (image, frame_labels) in enumerate(half_size_frames):
        scores = hero_probabilities[_quantize_colours(image)]
        for _, _, *edges in heroes_by_frame[frame_index]:
            padded_edges = np.add(edges, [-_COLOUR_BLEED_PIXELS, _COLOUR_BLEED_PIXELS] * 2)
            top, bottom, left, right = np.maximum(padded_edges // 2, 0)
            scores[top:bottom, left:right] = 0
        for region in (frame_labels == 0, frame_labels > 0):
            region_scores = scores * region
            y, x = divmod(int(region_scores.argmax()), scores.shape[1])
            if region_scores[y, x] > 0:
                box = Box(frame_index, int(frame_labels[y, x]), 2 * y, 2 * y + 1, 2 * x, 2 * x + 1)
                scored_boxes.append((region_scores[y, x], box))
    return [box for _, box in sorted(scored_boxes, reverse=True)[:count]]


def _estimate_hero_probabilities(
    images: UInt8[np.ndarray, "n h w 3"], labels: UInt8[np.ndarray, "n h w"], heroes: list[Box]
) -> Float[np.ndarray, " bins"]:
    """Returns, for each colour bin, the fraction of its pixels in `images` that belong to `heroes`."""
    hero_counts, total_counts = np.zeros(_COLOUR_BIN_COUNT), np.zeros(_COLOUR_BIN_COUNT)
    for frame_index, class_id, top, bottom, left, right in heroes:
        window = np.s_[frame_index, top:bottom, left:right]
        hero_pixels = images[window][labels[window] == class_id]
        hero_counts += np.bincount(_quantize_colours(hero_pixels), minlength=_COLOUR_BIN_COUNT)
    for image in images[:, ::4, ::4]:  # one pixel in 16
        total_counts += 16 * np.bincount(_quantize_colours(image).ravel(), minlength=_COLOUR_BIN_COUNT)
    return (hero_counts / (np.maximum(total_counts, hero_counts) + _PSEUDOCOUNT)).astype(np.float32)


def _quantize_colours(pixels: UInt8[np.ndarray, "*shape 3"]) -> np.ndarray:
    """Returns the colour bin of each of `pixels`, from the top four bits of each channel."""
    red, green, blue = (pixels[..., channel].astype(np.uint16) >> 4 for channel in range(3))
    return red << 8 | green << 4 | blue
