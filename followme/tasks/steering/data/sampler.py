"""Samples the frame of each training example, and the camera of each of its views."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from followme.data.examples import Arrays
from followme.data.sampler import Batch, SampleParameters, Sampler, SampleUniform, gather_rows, make_balanced_sampler
from followme.tasks.steering.data import drives
from followme.tasks.steering.view import CENTRE, LEFT, RIGHT, Camera

_RMS_SIGMA_SECONDS = 5.0  # of the Gaussian window of the RMS steering, which should span several bends


class ViewSampler(Sampler):
    """Samples `config.sampling.views` views per example from the `train` arrays.

    An example's parameters are its frame's "index", and each view's "camera" index, "steering" and lateral "position",
    which `camera` gives. With `config.recovery.rms_gain`, each view also has the frame's "steering_rms".
    """

    def __init__(self, train: Arrays, camera: Camera, config: ConfigDict) -> None:
        self._settings = config.sampling
        self._positions = camera.positions
        self._has_sides = train["has_sides"]
        names = ("image", "sides") if self._settings.side_cameras else ("image",)
        super().__init__({name: train[name] for name in names})
        self._steering = drives.smooth_over_time(train["steering"], train["time"], config.labels.smoothing)
        self._frame_labels: Arrays = {}
        if config.recovery.rms_gain:
            mean_square = drives.smooth_over_time(np.square(train["steering"]), train["time"], _RMS_SIGMA_SECONDS)
            self._frame_labels["steering_rms"] = np.sqrt(mean_square)
        self._corrections = (-self._settings.correction * np.array([0, -1, 1])).astype(np.float32)  # by camera index
        # With flips, a left turn and the equal right turn share a bin.
        binned_steering = np.abs(self._steering) if config.augment.flip else self._steering
        inner_edges = np.linspace(-1, 1, self._settings.balance_bins + 1)[1:-1]
        self._bins = np.digitize(binned_steering, inner_edges)

    def make_parameter_sampler(self, shard: Int[np.ndarray, " rows"]) -> SampleParameters:
        view_count, side_fraction = self._settings.views, self._settings.side_cameras
        sample_balanced = make_balanced_sampler(self._bins, shard) if self._settings.balance_bins else None

        def sample_parameters(indices: Int[np.ndarray, " n"], sample_uniform: SampleUniform) -> Arrays:
            indices = sample_balanced(sample_uniform) if sample_balanced else indices
            rows = shard[indices, None]
            uniforms = np.stack([sample_uniform() for _ in range(view_count)], axis=1)
            uniforms = np.where(self._has_sides[rows], uniforms, 1)  # 1 selects the centre camera
            cameras = np.select([uniforms < side_fraction / 2, uniforms < side_fraction], [LEFT, RIGHT], CENTRE)
            return {
                "index": indices.astype(np.int32),
                "camera": cameras.astype(np.int32),
                "steering": self._steering[rows] + self._corrections[cameras],
                "position": self._positions[cameras],
                **{name: np.broadcast_to(values[rows], cameras.shape) for name, values in self._frame_labels.items()},
            }

        return sample_parameters

    def gather(self, pool: Batch, parameters: Batch) -> Batch:
        cameras = parameters["camera"]
        indices = jnp.broadcast_to(parameters["index"][:, None], cameras.shape)
        images = gather_rows(pool["image"], indices)
        if "sides" in pool:
            side_images = gather_rows(pool["sides"], indices, jnp.maximum(cameras - LEFT, 0))
            images = jnp.where((cameras == CENTRE)[..., None, None, None], images, side_images)
        return {"image": images} | {name: parameters[name] for name in ("steering", "position", *self._frame_labels)}
