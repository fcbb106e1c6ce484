"""The recommended steering recipe: a small network estimates its offset from pairs of warped views, and corrects it.

    python -m followme.main --config=configs/steering.py --data=download

Without --data, training uses synthetic roads. Results and training times are in docs/steering.md.
"""

from ml_collections import ConfigDict

from followme.experiment.sweep_plan import Point, make_grid
from followme.tasks.steering.config import steering_config


def get_config() -> ConfigDict:
    config = steering_config("pixel_shuffle")
    config.input.update(crop=(52, 28, 0, 0), size=(32, 128), trim=16, standardize=True)
    config.labels.update(scale=5.0, smoothing=0.15)
    config.sampling.update(views=2, side_cameras=0.6)
    config.viewpoint.update(lateral=0.25, heading=0.06, pitch=0.01)
    config.augment.update(flip=True, dapple=0.85, colour=0.4, blur=0.7, noise=3.0)
    config.loss.update(shared=(2.0, 0.3, 3.0), between_views=(5.0, 2.0, 3.0))
    config.recovery.update(apart=True, line_offset=True, lateral_gain=0.02, rms_gain=0.55, heading_gain=2.0)
    config.average_flips = True

    config.num_steps = config.eval_every = 12000
    config.batch_size = 32
    config.optimizer.update(name="nadam", learning_rate=0.004, schedule="cosine", warmup=0.05)
    config.optimizer.update(weight_decay=0.05, b2=0.99)

    config.without_data.update(num_steps=1500)
    return config


def sweep_optimizer() -> list[Point]:
    """Returns the sweep over three optimizers. Lion's sign updates need a lower learning rate."""
    return [
        *make_grid({"optimizer.name": ["nadam", "adam"]}),
        {"optimizer.name": "lion", "optimizer.learning_rate": 3e-4},
    ]


def sweep_viewpoint() -> list[Point]:
    """Returns the sweep over the standard deviations of the random lateral offset and heading."""
    return make_grid({"viewpoint.lateral": [0.1, 0.25, 0.5], "viewpoint.heading": [0.03, 0.06]})


def sweep_augmentation() -> list[Point]:
    """Returns the ablation: all photometric augmentations, each one disabled in turn, and all disabled."""
    disabled = {f"augment.{name}": 0.0 for name in ("dapple", "colour", "blur", "noise")}
    return [{}, *({key: value} for key, value in disabled.items()), disabled]
