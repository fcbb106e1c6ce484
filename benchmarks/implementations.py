"""The implementations that the benchmarks compare: followme, and the Keras, PyTorch and ONNX Runtime baselines."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from benchmarks.loaders import LoadExample
from followme.data.examples import Arrays

# Takes a step count and returns the last loss, so the device has finished when the call returns.
type RunSteps = Callable[[int], float]

# The published batch sizes, except where a measurement would take minutes and gigabytes.
BATCH_SIZES = {"fcn_2block": 16, "fcn_3block": 16, "steering_pilotnet": 64, "steering_pooled": 32, "signs_lenet": 64}


class Implementation(NamedTuple):
    """A module that defines functions named like these methods, and the keyword `options` to call them with."""

    module_name: str
    options: dict[str, Any]

    def build_train_steps(self, config: ConfigDict, batch: Arrays) -> RunSteps:
        """Returns train steps for `config` that repeat `batch`, already on the device, without augmentation."""
        return self._import_module().build_train_steps(config, batch, **self.options)

    def build_file_train_steps(self, config: ConfigDict, load_example: LoadExample, example_count: int) -> RunSteps:
        """Returns a baseline's train steps that call `load_example` with indices below `example_count`."""
        return self._import_module().build_file_train_steps(config, load_example, example_count, **self.options)

    def build_predictor(self, config: ConfigDict, image_shape: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
        """Returns the function from one uint8 image of `image_shape` to the prediction of `config`'s model."""
        return self._import_module().build_predictor(config, image_shape, **self.options)

    def _import_module(self) -> ModuleType:
        return importlib.import_module(self.module_name)  # lazily, so that a process loads only its own framework


IMPLEMENTATIONS = {
    "followme": Implementation("benchmarks.followme_steps", {}),
    "keras": Implementation("benchmarks.keras_baseline", {"xla": False}),
    "keras_xla": Implementation("benchmarks.keras_baseline", {"xla": True}),
    "torch": Implementation("benchmarks.torch_baseline", {"compiled": False}),
    "torch_compiled": Implementation("benchmarks.torch_baseline", {"compiled": True}),
    "onnxruntime": Implementation("benchmarks.onnx_baseline", {}),
}
BASELINES = [name for name in IMPLEMENTATIONS if name != "followme"]
INFERENCE_ONLY_BASELINES = ("onnxruntime",)
