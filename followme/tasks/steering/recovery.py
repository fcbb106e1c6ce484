"""The training targets, the loss, and the conversion of network outputs to a steering value.

At a pose off the driver's path, the target steering is

    steering - (lateral_gain + rms_gain * steering_rms) * (lateral - line_offset) - heading_gain * heading

The network predicts either that sum or, with `recovery.apart`, each term as a separate output:

- `steering` is the driver's, and `lateral` and `heading` are the pose's offsets.
- `steering_rms` is the root mean square of the driver's steering around the frame. Where it is large, so is the error
  of the predicted steering, which only a higher gain corrects in time.
- `line_offset` is how far to the right of the road's axis of symmetry the driver keeps. Training on flipped frames
  would otherwise force the model onto that axis. It has no label: the loss subtracts it from `lateral`, or adds it for
  a flipped frame.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from followme.data.sampler import Batch


class _Output(NamedTuple):
    """One output of the network."""

    name: str
    scale: float  # output units per unit of the term, so that the target is of order 1
    mirror_sign: int  # the factor by which a horizontal flip changes it
    mean_weight: float
    variance_weight: float


class Recovery:
    """The targets and loss that `config.recovery`, `config.loss` and `config.labels.scale` define."""

    def __init__(self, config: ConfigDict) -> None:
        self._settings = config.recovery
        self._names, *columns = zip(*_list_outputs(config), strict=True)
        self._scales, self._mirror_signs, self._mean_weights, self._variance_weights = np.array(columns, np.float32)
        self.output_count = len(self._names)

    def compute_targets(self, batch: Batch) -> Float[Array, "b views outputs"]:
        """Returns the scaled regression targets of `batch`. They are 0 for the terms that it lacks."""
        zeros = jnp.zeros_like(batch["steering"])  # a validation batch has only "steering"
        terms = batch if self._settings.apart else {"steering": self._combine_terms(batch)}
        targets = jnp.stack([terms.get(name, zeros) for name in self._names], axis=-1)
        return targets.reshape(len(zeros), -1, self.output_count) * self._scales[None, None]

    def compute_loss(self, outputs: Float[Array, "b *views outputs"], batch: Batch) -> Float[Array, " b"]:
        """Returns each example's squared error of `outputs` against the targets of `batch`.

        The error is decomposed into its mean over a frame's views and its variance between them, with separate
        weights. The mean contains the driver's noise, which can only be memorised; differences between views are exact.
        """
        targets = self.compute_targets(batch)
        errors = outputs.reshape(targets.shape) - targets
        if "line_offset" in self._names:
            line_offset = batch.get("flip_sign", 1) * errors[..., self._names.index("line_offset")]
            errors = errors.at[..., self._names.index("lateral")].add(-line_offset)
        if "steering_rms" in self._names and "steering_rms" not in batch:
            errors = errors.at[..., self._names.index("steering_rms")].set(0)
        return jnp.square(errors.mean(1)) @ self._mean_weights + errors.var(1) @ self._variance_weights

    def mirror_outputs(self, outputs: Float[Array, "b outputs"]) -> Float[Array, "b outputs"]:
        """Returns the outputs for the horizontal flip of the images that gave `outputs`."""
        return outputs * self._mirror_signs[None]

    def compute_steering(self, outputs: Float[Array, "b outputs"]) -> Float[Array, " b"]:
        """Returns the unclipped steering for the network's `outputs`."""
        unscaled = outputs / self._scales[None]
        return self._combine_terms({name: unscaled[:, index] for index, name in enumerate(self._names)})

    def _combine_terms(self, terms: Batch) -> Array:
        settings = self._settings
        lateral_gain = settings.lateral_gain + settings.rms_gain * jnp.maximum(terms.get("steering_rms", 0.0), 0)
        lateral = terms.get("lateral", 0.0) - terms.get("line_offset", 0.0)
        return terms["steering"] - lateral_gain * lateral - settings.heading_gain * terms.get("heading", 0.0)


def _list_outputs(config: ConfigDict) -> list[_Output]:
    settings, weights = config.recovery, list(zip(config.loss.shared, config.loss.between_views, strict=True))
    outputs = [_Output("steering", config.labels.scale or 1.0, -1, *weights[0])]  # 0 until the data has determined it
    if settings.apart:
        outputs += [_Output("lateral", 1.0, -1, *weights[1]), _Output("heading", 12.0, -1, *weights[2])]
        if settings.rms_gain:
            outputs.append(_Output("steering_rms", 3.0, 1, 1.0, 1.0))
        if settings.line_offset:
            outputs.append(_Output("line_offset", 1.0, 1, 0.0, 1.0))
    return outputs
