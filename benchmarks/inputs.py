"""The configs and random batches that every implementation receives."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from followme.config import resolve_config
from followme.data.examples import Arrays


def get_config_path(config_name: str) -> str:
    """Returns the argument of `load_config` for `config_name`. "unet" is the example U-Net of stock Flax layers."""
    return str(Path(__file__).parents[1] / "examples/custom_model/unet.py") if config_name == "unet" else config_name


def make_plain_config(config_name: str, **overrides: object) -> ConfigDict:
    """Returns the config `config_name` with Adam, a constant learning rate, the plain loss and `overrides`."""
    settings = {"optimizer.name": "adam", "optimizer.schedule": "constant", "optimizer.weight_decay": 0} | overrides
    config = resolve_config(get_config_path(config_name), settings | {"loss.function": ""}, synthetic=False)
    if config.task == "segmentation":
        config.loss.update(cross_entropy=1.0, hero_iou=0.0, others_iou=0.0)
    if config.task == "signs":
        config.loss.label_smoothing = 0.0
    return config


def make_random_batch(config: ConfigDict) -> Arrays:
    """Returns a random batch with the keys, shapes and dtypes that the sampler of `config`'s task produces."""
    rng = np.random.default_rng(0)
    batch_size = config.batch_size

    def sample_images(height: int, width: int, *, channels: int = 3) -> np.ndarray:
        return rng.integers(256, size=(batch_size, height, width, channels), dtype=np.uint8)

    if config.task == "segmentation":
        size = config.crops.size or config.image_size
        batch = {"image": sample_images(size, size)}
        batch["labels"] = rng.integers(3, size=(batch_size, size, size), dtype=np.uint8)
        if config.crops.size:
            batch["pasted"] = rng.random(batch_size) < 0.5
        return batch
    channels = 1 if config.input.grey else 3
    if config.task == "steering":
        steering, position = rng.normal(0, 0.1, (2, batch_size, config.sampling.views)).astype(np.float32)
        views = [sample_images(*config.input.size, channels=channels) for _ in range(config.sampling.views)]
        batch = {"image": np.stack(views, axis=1), "steering": steering, "position": position}
        return batch | ({"steering_rms": np.abs(steering)} if config.recovery.rms_gain else {})
    labels = rng.integers(len(config.classes), size=batch_size, dtype=np.int32)
    return {
        "image": sample_images(config.input.size, config.input.size, channels=channels),
        "label": labels,
        "fill": np.full(batch_size, 0.8, np.float32),
        "box": np.zeros((batch_size, 4), np.float32),
    }


def get_inputs_and_targets(config: ConfigDict, batch: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images and targets in `batch`, in the shapes that the baselines' models for `config` take."""
    if config.task == "segmentation":
        return batch["image"], batch["labels"]
    if config.task != "steering":
        return batch["image"], batch["label"]
    images = np.concatenate(batch["image"])
    trim = config.input.trim
    return images[:, :, trim : images.shape[2] - trim].copy(), batch["steering"].reshape(-1, 1)
