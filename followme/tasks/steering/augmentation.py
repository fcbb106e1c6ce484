"""Augmentation of one training example, inside the compiled step."""

from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Key
from ml_collections import ConfigDict

from followme.augment import transforms
from followme.augment.random_stream import RandomStream
from followme.augment.transforms import ImageCHW
from followme.data.sampler import Batch
from followme.tasks.steering.view import View

_SHADOW_GRIDS = ((3, 5), (10, 20))  # noise resolutions (rows, columns) at the scale of trees and of branches


def augment_example(example: Batch, key: Key[Array, ""], view: View, config: ConfigDict) -> Batch:
    """Applies random geometric and photometric transforms to each view of one frame.

    Args:
        example: For each view, the `image`, the `steering` label and the lateral `position` of the camera.
        key: The example's random key.
        view: The camera model and the crop.
        config: The task's config.

    Returns:
        For each view, the augmented `image` and `steering`, the `lateral` and `heading` offsets from the driver,
        the `flip_sign`, which is -1 if it was flipped, and any `steering_rms` of `example`.
    """
    keys = jax.random.split(key, 1 + config.sampling.views)
    # All views share one flip, so that their errors are comparable.
    flip_sign = jnp.where(jax.random.bernoulli(keys[0], 0.5 * config.augment.flip), -1, 1)

    def augment_view(view_example: Batch, key: Key[Array, ""]) -> Batch:
        rng = RandomStream(key)
        image, labels = _apply_geometric(view_example, flip_sign, rng, view, config.viewpoint, config.augment)
        labels["steering"] += config.labels.noise * rng.uniform()
        image = _apply_photometric(image, rng, view, config.augment)
        return labels | {"image": transforms.to_pixels(image), "flip_sign": flip_sign}

    views = {name: example[name] for name in ("image", "steering", "position")}
    unchanged = {name: example[name] for name in example.keys() & {"steering_rms"}}
    return jax.vmap(augment_view)(views, keys[1:]) | unchanged


def _apply_geometric(
    example: Batch, flip_sign: Array, rng: RandomStream, view: View, viewpoint: ConfigDict, settings: ConfigDict
) -> tuple[ImageCHW, Batch]:
    """Composes the flip, shear, shift and viewpoint change into one resampling. Returns the image and labels."""
    rows, columns = view.points
    height, width = view.camera.size

    columns = width / 2 + flip_sign * (columns - width / 2)

    shear = rng.uniform(-settings.shear, settings.shear) * rng.bernoulli(settings.shear_chance)
    shift = rng.uniform(-settings.shift, settings.shift) * view.extent[1]
    columns -= shift + shear * (height - rows) / (height / 2)

    lateral, heading, pitch_offset = (viewpoint[name] * rng.normal() for name in ("lateral", "heading", "pitch"))
    points: tuple[ArrayLike | None, ArrayLike]
    if viewpoint.lateral or viewpoint.heading or viewpoint.pitch:
        points = view.camera.warp_points((rows, columns), lateral, heading, pitch_offset)
    else:
        points = None, columns

    steering = example["steering"] + settings.shear_steering * shear
    labels = {"steering": steering, "lateral": example["position"] + lateral, "heading": heading}
    return view.sample(example["image"], *points), {name: flip_sign * value for name, value in labels.items()}


def _apply_photometric(image: ImageCHW, rng: RandomStream, view: View, settings: ConfigDict) -> ImageCHW:
    if set(settings.brightness) != {1}:
        factor = jnp.where(rng.bernoulli(settings.brightness_chance), rng.uniform(*settings.brightness), 1)
        value = reduce(jnp.maximum, image)  # the V of HSV, which saturates at 255
        image *= jnp.minimum(factor, 255 / jnp.maximum(value, 1))[None]
    if set(settings.shadow) != {1}:
        image *= jnp.where(_sample_shadow_mask(rng, view), rng.uniform(*settings.shadow), 1)[None]
    return transforms.apply_photometric(image, rng, settings, _SHADOW_GRIDS)


def _sample_shadow_mask(rng: RandomStream, view: View) -> Array:
    """Returns the published recipe's shadow mask: a random rectangle that always covers the frame's centre."""
    rows, columns = (points / extent for points, extent in zip(view.points, view.camera.size, strict=True))
    top, bottom, left, right = (rng.uniform(*bounds) for bounds in ((0, 0.2), (0.7, 1), (0, 0.4), (0.6, 1)))
    return (top < rows) & (rows < bottom) & (left < columns) & (columns < right)
