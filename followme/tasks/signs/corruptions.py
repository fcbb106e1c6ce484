"""The corruptions of `eval --altered`: the published work's causes of misclassification, each at three severities."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy
from jaxtyping import UInt8
from PIL import Image, ImageEnhance, ImageFilter

type Pixels = UInt8[np.ndarray, "h w 3"]
type Corruption = Callable[[Pixels], Pixels]


def list_corruptions() -> Iterator[tuple[str, Corruption]]:
    """Yields the name and the function of each corruption, at each severity."""
    for name_template, corrupt, severities in (
        ("tilt {} degrees", _rotate, (10, 20, 30)),
        ("aspect {}", _scale_width, (0.8, 0.65, 0.5)),
        ("shrunk to {}", _zoom_out, (0.8, 0.65, 0.5)),
        ("contrast {}", _scale_contrast, (0.5, 0.25, 0.1)),
        ("blur {} of the side", _blur, (0.015, 0.03, 0.045)),
    ):
        for severity in severities:
            yield name_template.format(severity), partial(corrupt, severity)


def _rotate(degrees: float, pixels: Pixels) -> Pixels:
    return scipy.ndimage.rotate(pixels, degrees, reshape=False, order=1, mode="nearest")


def _scale_width(fraction: float, pixels: Pixels) -> Pixels:
    return _pad_edges(pixels, 1, fraction)


def _zoom_out(fraction: float, pixels: Pixels) -> Pixels:
    return _pad_edges(_pad_edges(pixels, 0, fraction), 1, fraction)


def _pad_edges(pixels: Pixels, axis: int, fraction: float) -> Pixels:
    """Repeats the edge pixels along `axis` until `pixels` covers `fraction` of the result."""
    margin = round(pixels.shape[axis] * (1 / fraction - 1) / 2)
    return pixels.take(np.arange(-margin, pixels.shape[axis] + margin), axis, mode="clip")


def _scale_contrast(factor: float, pixels: Pixels) -> Pixels:
    return np.asarray(ImageEnhance.Contrast(Image.fromarray(pixels)).enhance(factor))


def _blur(height_fraction: float, pixels: Pixels) -> Pixels:
    gaussian = ImageFilter.GaussianBlur(height_fraction * len(pixels))
    return np.asarray(Image.fromarray(pixels).filter(gaussian))
