"""The settings of general segmentation, their validation, and the values that the training data gives them."""

import math
from typing import Any

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from followme.config import make_model_config
from followme.config_checks import (
    require_at_least,
    require_fraction,
    require_probability,
    require_range,
    require_setting,
)
from followme.data.tiling import MIN_TILE_SIZE, SIZE_MULTIPLE, choose_tile_size, round_up_size
from followme.engine.settings import engine_config, sealed
from followme.tasks.segmentation.config import ARCHITECTURES, check_model_config
from followme.tasks.segmentation.data.general.settings import check_label_config, make_label_config

_LOSS_TERMS = ("loss.cross_entropy", "loss.dice", "loss.focal")
_MIN_SCALE, _MAX_SCALE = 0.05, 4.0
_MAX_SIZE = 4096  # of a crop's or a tile's side
_MAX_INFERRED_CROP_SIZE = 320
_MAX_TILE_PIXELS, _MAX_TILE_LOGITS = 2**20, 2**25  # of an inferred tile; they bound the memory of inference
_TILE_QUANTILE = 0.9  # of the heights and widths that an inferred tile covers, so that a few outliers do not decide it
_STEPS_PER_ROOT_PIXEL, _MIN_STEPS = 0.6, 300
_VALIDATION_COUNT = 4
# Freezing the stem and the first stage saves a quarter of a step, and did not lower CamVid's validation IoU.
_TORCHVISION_RESNET_SCALES = ("backbone=0.1", "backbone.conv1=0", "backbone.bn1=0", "backbone.layer1=0")


def general_config() -> ConfigDict:
    """Returns the default config. Its zeros and empty tuples are replaced by `infer_training_settings`."""
    config = engine_config("segmentation")
    config.update(num_steps=0, eval_every=0)
    config.classes = ()  # the names, in the order of the ids
    config.labels = make_label_config()
    config.model = make_model_config("fpn", ARCHITECTURES)
    config.crops = ConfigDict(
        {
            "size": 0,  # the side of a training crop
            "scales": (1.0, 1.0),  # the range of the factor by which an image is enlarged before it is cropped
            "balanced": 0.0,  # the fraction of crops that are near a pixel of a uniformly sampled class
        }
    )
    config.augment = ConfigDict({"flip": False, "colour": 0.0})
    config.loss = ConfigDict(
        {
            "cross_entropy": 1.0,
            "dice": 0.0,
            "focal": 0.0,
            "focal_gamma": 2.0,
            "class_weights": (),  # of the cross-entropy and the focal loss, one for each class
            "class_balance": 0.0,  # inferred class weights are proportional to pixel count ** -class_balance
        }
    )
    config.inference = ConfigDict(
        {
            "tile_size": (0, 0),  # height and width
            "scales": (0.0,),  # the logits at these scales are averaged; with augment.flip, every second is mirrored
        }
    )
    return sealed(config)


def check_general_config(config: ConfigDict) -> None:
    """Raises a `UserError` that names the first invalid key of `config`."""
    check_label_config(config)
    depth = check_model_config(config)
    requirement = f"a model whose total stride is at most {SIZE_MULTIPLE}"
    require_setting(config, "model.architecture", 2**depth <= SIZE_MULTIPLE, requirement)
    _check_sizes(config)
    require_probability(config, "crops.balanced", "loss.class_balance")
    require_fraction(config, "augment.colour")
    require_at_least(config, 0, *_LOSS_TERMS, "loss.focal_gamma")
    has_loss = bool(config.loss.function) or any(config[key] for key in _LOSS_TERMS)
    require_setting(config, _LOSS_TERMS[0], has_loss, "above 0, unless config.loss.dice or config.loss.focal is")
    get_class_weights(config)


def get_class_weights(config: ConfigDict) -> list[float] | None:
    """Validates and returns `config.loss.class_weights`, or None if it is empty. A flag gives them as text."""
    if not config.loss.class_weights:
        return None
    try:
        weights = [float(weight) for weight in config.loss.class_weights]
    except ValueError, TypeError:
        weights = [math.nan]
    are_valid = all(0 <= weight < math.inf for weight in weights) and any(weights)
    require_setting(config, "loss.class_weights", are_valid, "numbers of at least 0, not all 0")
    requirement = f"{len(config.classes)} numbers, one for each of: {', '.join(config.classes)}"
    require_setting(config, "loss.class_weights", len(config.classes) in (0, len(weights)), requirement)
    return weights


def get_tile_size(config: ConfigDict) -> tuple[int, int]:
    """Returns the height and width in `config.inference.tile_size`, or the minimum until they have been inferred."""
    sizes = config.inference.tile_size
    return sizes[0] or MIN_TILE_SIZE, sizes[-1] or MIN_TILE_SIZE


def get_inference_scales(config: ConfigDict) -> tuple[float, ...]:
    """Returns `config.inference.scales`, or if that is 0, the scales at a quarter and three quarters of the crops'."""
    if any(config.inference.scales):
        return tuple(config.inference.scales)
    low, high = config.crops.scales
    return round((3 * low + high) / 4, 4), round((low + 3 * high) / 4, 4)


def infer_training_settings(
    config: ConfigDict, image_shapes: Int[np.ndarray, "images 2"], pixel_counts: Int[np.ndarray, " classes"]
) -> dict[str, Any]:
    """Returns a value for each setting that `config` leaves to the data, by dotted key.

    Args:
        config: The config, whose other values are kept.
        image_shapes: The height and width of each training image.
        pixel_counts: The number of training pixels of each class.
    """
    settings: dict[str, Any] = {}
    if not any(config.inference.scales):
        settings["inference.scales"] = get_inference_scales(config)
    median_scale = math.sqrt(math.prod(config.crops.scales))
    if not config.crops.size:
        short_side = round_up_size(np.median(image_shapes.min(1)) * min(median_scale, 1))
        settings["crops.size"] = min(max(short_side, MIN_TILE_SIZE), _MAX_INFERRED_CROP_SIZE)
    if not any(config.inference.tile_size):
        height, width = np.quantile(image_shapes, _TILE_QUANTILE, axis=0, method="higher").clip(max=_MAX_SIZE).tolist()
        # At a scale below 1 the network sees fewer pixels than the tile has, but the logits have the tile's size.
        input_scale = min(max(get_inference_scales(config)), 1)
        max_pixels = min(_MAX_TILE_PIXELS / input_scale**2, _MAX_TILE_LOGITS / len(pixel_counts))
        settings["inference.tile_size"] = choose_tile_size((height, width), max_pixels)
    if config.loss.class_balance and not config.loss.class_weights:
        settings["loss.class_weights"] = _compute_class_weights(pixel_counts, config.loss.class_balance)
    model = config.model
    is_pretrained = model.architecture in ARCHITECTURES and model.get("backbone") and model.pretrained
    if is_pretrained and not config.optimizer.learning_rate_scales:
        settings["optimizer.learning_rate_scales"] = _infer_backbone_scales(model.backbone)
    return settings | _infer_schedule(config, int(image_shapes.prod(1, dtype=np.int64).sum()))


def _check_sizes(config: ConfigDict) -> None:
    def is_valid_size(size: int, minimum: int) -> bool:
        return minimum <= size <= _MAX_SIZE and size % SIZE_MULTIPLE == 0

    multiples = f"of {SIZE_MULTIPLE} up to {_MAX_SIZE}"
    is_valid = is_valid_size(config.crops.size, 0)
    require_setting(config, "crops.size", is_valid, f"a multiple {multiples}, or 0 to infer it")
    sizes = config.inference.tile_size
    is_valid = len(sizes) in (1, 2) and (not any(sizes) or all(is_valid_size(size, MIN_TILE_SIZE) for size in sizes))
    requirement = f"a height and width that are multiples {multiples} and at least {MIN_TILE_SIZE}, or 0 to infer them"
    require_setting(config, "inference.tile_size", is_valid, requirement)
    require_range(config, _MIN_SCALE, "crops.scales")
    for key in ("crops.scales", "inference.scales"):
        scales = config[key] if key == "crops.scales" else get_inference_scales(config)
        is_valid = bool(config[key]) and all(_MIN_SCALE <= scale <= _MAX_SCALE for scale in scales)
        require_setting(config, key, is_valid, f"factors from {_MIN_SCALE} to {_MAX_SCALE}")


def _compute_class_weights(pixel_counts: Int[np.ndarray, " classes"], balance: float) -> tuple[float, ...]:
    """Returns weights whose mean over the training pixels is 1. Classes below 0.01% of the pixels share one weight."""
    frequencies = pixel_counts / max(pixel_counts.sum(), 1)
    weights = np.maximum(frequencies, 1e-4) ** -balance
    return tuple(float(f"{weight:.4g}") for weight in weights / (weights @ frequencies or 1))


def _infer_backbone_scales(backbone: str) -> tuple[str, ...]:
    """Returns the default `optimizer.learning_rate_scales` for the pretrained `backbone`."""
    from followme.nn.backbones import registry  # loading a config imports no JAX

    architecture, _ = registry.parse_backbone_name(backbone)
    scales = registry.infer_learning_rate_scales(backbone)
    return _TORCHVISION_RESNET_SCALES if scales and architecture.startswith("resnet") else scales


def _infer_schedule(config: ConfigDict, pixel_count: int) -> dict[str, Any]:
    """The steps grow with the square root of the training set's `pixel_count`: a large set needs fewer epochs."""
    settings: dict[str, Any] = {}
    if not (config.num_steps or config.num_epochs):
        step_count = round(_STEPS_PER_ROOT_PIXEL * math.sqrt(pixel_count) / 100) * 100
        settings["num_steps"] = max(step_count, _MIN_STEPS)
    if not (config.eval_every or config.eval_every_epochs):
        if config.num_epochs:
            settings["eval_every_epochs"] = config.num_epochs / _VALIDATION_COUNT
        else:
            settings["eval_every"] = math.ceil(settings.get("num_steps", config.num_steps) / _VALIDATION_COUNT)
    return settings
