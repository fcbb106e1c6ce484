"""A task's model, split into its graph and its weights, which are nested dictionaries of arrays."""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
from flax import nnx, traverse_util
from jaxtyping import Array, Float, Key, Shaped

from followme.data.sampler import Batch
from followme.engine.task import LossTerms, Task
from followme.engine.user_functions import TrainingFunctions, cast_floats, is_float
from followme.errors import UserError
from followme.nn import layers, ops, stock
from followme.nn.calling import call_model, derive_key
from followme.nn.layers import Training
from followme.runtime import compiler

type _Path = tuple[Any, ...]

_BATCH_NORMS = (layers.BatchNorm, nnx.BatchNorm)
_SELF_CASTING_LAYERS = (layers.Dense, layers.Conv, layers.SeparableConv, *_BATCH_NORMS)

log = logging.getLogger(__name__)


class Weights(TypedDict):
    """The trainable parameters of a model and its other stored variables, as nested dictionaries of arrays."""

    params: dict[str, Any]
    batch_stats: dict[str, Any]


def get_weights(model: nnx.Module) -> Weights:
    """Returns the arrays of `model`. Its random streams are not among them, as each step derives its own."""
    params, _, batch_stats = nnx.state(model, nnx.Param, nnx.Any(nnx.RngState, nnx.Intermediate), ...)
    return Weights(params=nnx.to_pure_dict(params), batch_stats=nnx.to_pure_dict(batch_stats))


class Network:
    """The graph of the model of `task`. `shapes` has the shapes and dtypes of its weights."""

    def __init__(self, task: Task) -> None:
        self.task = task
        model = nnx.eval_shape(lambda: task.build_model(nnx.Rngs(0)))
        stock.adapt_layers(model)
        self.shapes = get_weights(model)
        self._modules: dict[_Path, nnx.Module] = dict(nnx.iter_modules(model))
        self._training_graph = nnx.graphdef(stock.set_mode(model, is_training=True))
        self._inference_graph = nnx.graphdef(stock.set_mode(model, is_training=False))
        self._rng_shapes = traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(model, nnx.RngState)))
        self._inference_rngs = self._make_rng_state(None)  # concrete, so that an exported graph derives no keys

    def initialize_weights(self, seed: int, initial_weights: Weights | None = None) -> Weights:
        """Returns random weights that depend only on `seed`, except where other weights replace them.

        Those are the arrays of `initial_weights` whose names and shapes match, and else a module's pretrained weights.
        """
        weights = compiler.run_once(lambda key: get_weights(self.task.build_model(nnx.Rngs(key))), jax.random.key(seed))
        transferred = _find_matching_arrays(initial_weights, weights) if initial_weights else {}
        random_paths = [path[1:] for path in traverse_util.flatten_dict(weights).keys() - transferred.keys()]
        pretrained_paths = [
            path
            for path, module in self._modules.items()
            if hasattr(module, "load_pretrained_weights") and any(name[: len(path)] == path for name in random_paths)
        ]
        if pretrained_paths:
            model = self.make_module(weights)
            modules: dict[_Path, Any] = dict(nnx.iter_modules(model))
            for path in pretrained_paths:
                modules[path].load_pretrained_weights()
            weights = get_weights(model)
        return traverse_util.unflatten_dict(traverse_util.flatten_dict(weights, keep_empty_nodes=True) | transferred)

    def make_module(self, weights: Weights) -> Any:
        """Returns the NNX module with `weights`, in inference mode."""
        return nnx.merge(self._inference_graph, weights["params"], weights["batch_stats"], self._inference_rngs)

    def infer(self, weights: Weights, images: Shaped[Array, "b h w c"]) -> Array:
        """Returns the predictions for fitted `images`. Evaluation, the servers and ONNX export all call it."""
        with ops.use_float32_products():
            return self.task.infer(partial(call_model, self.make_module(weights)), self.task.preprocess(images))

    @cached_property
    def _functions(self) -> TrainingFunctions:
        return TrainingFunctions(self.task)

    def resolve_functions(self) -> None:
        """Imports the loss and augmentation that the config names now, instead of at the first step."""
        _ = self._functions

    def augment(self, batch: Batch, keys: Key[Array, " b"]) -> Batch:
        """Returns the training `batch` after the task's augmentation and the user's."""
        return self._functions.augment(batch, keys)

    def compute_training_losses(
        self,
        weights: Weights,
        inputs: Float[Array, "b ..."],
        batch: Batch,
        training: Training,
        is_frozen: Callable[[_Path], bool] = lambda path: False,
    ) -> tuple[LossTerms, dict[str, Any]]:
        """Returns the loss terms of `batch` and the new "batch_stats", computing in the dtype of `inputs`.

        A BatchNorm layer whose path `is_frozen` uses its running statistics, and does not update them.
        """

        def cast_parameter(path: _Path, parameter: Array) -> Array:
            is_self_casting = isinstance(self._modules.get(path[:-1]), _SELF_CASTING_LAYERS)
            return parameter if is_self_casting else cast_floats(parameter, inputs.dtype)

        def average_over_devices(path: _Path, value: Array) -> Array:
            is_per_device = is_float(value) and not isinstance(self._modules.get(path[:-1]), _BATCH_NORMS)
            is_updated = value is not old_values[path]
            return jax.lax.pmean(value, training.axis_name) if is_per_device and is_updated else value

        params = _map_with_path(cast_parameter, weights["params"])
        model = nnx.merge(self._training_graph, params, weights["batch_stats"], self._make_rng_state(training))
        for path, module in nnx.iter_modules(model):
            if isinstance(module, _BATCH_NORMS) and is_frozen(path):
                module.is_frozen = True  # type: ignore[union-attr]
        terms = self._functions.compute_losses(call_model(model, inputs, training), batch)
        batch_stats = get_weights(model)["batch_stats"]
        old_values = traverse_util.flatten_dict(weights["batch_stats"])
        for path in traverse_util.flatten_dict(batch_stats).keys() - old_values.keys():
            raise UserError(f"The model creates the variable {'.'.join(map(str, path))} in a call, not in __init__.")
        return terms, _map_with_path(average_over_devices, batch_stats) if training.axis_name else batch_stats

    def compute_validation_losses(self, weights: Weights, batch: Batch) -> LossTerms:
        """Returns the loss terms of `batch` at inference, or none if the loss needs a key that only training adds."""
        with ops.use_float32_products():
            outputs = call_model(self.make_module(weights), self.task.preprocess(batch["image"]))
        try:
            return self._functions.compute_losses(outputs, batch)
        except KeyError as error:
            log.info("There is no validation loss, because the loss reads %s, which validation lacks.", error)
            return {}

    def _make_rng_state(self, training: Training | None) -> dict[str, Any]:
        """Returns the model's random streams for one step. `stock.Dropout` adds each example's key to a fixed one."""
        state = {}
        for index, (path, variable) in enumerate(self._rng_shapes.items()):
            if path[-1] == "count":
                state[path] = jnp.zeros(variable.shape, variable.dtype)
            else:
                is_dropout = isinstance(self._modules.get(path[:-2]), stock.Dropout)
                state[path] = jax.random.split(derive_key(None if is_dropout else training, index), variable.shape)
        return traverse_util.unflatten_dict(state)


def _map_with_path(function: Any, tree: dict[str, Any]) -> dict[str, Any]:
    return jax.tree.map_with_path(lambda keys, leaf: function(tuple(key.key for key in keys), leaf), tree)


def _find_matching_arrays(source: Weights, target: Weights) -> dict[_Path, Array]:
    """Returns the arrays of `source` that have the name and shape of one in `target`."""
    source_arrays = traverse_util.flatten_dict(source)
    target_arrays = traverse_util.flatten_dict(target)
    matching_arrays = {
        name: array
        for name, array in source_arrays.items()
        if name in target_arrays and array.shape == target_arrays[name].shape
    }
    if not matching_arrays:
        raise UserError("config.init_from names a run of another network; give one with the same model settings.")
    log.info("Starting from %d of the %d arrays in config.init_from.", len(matching_arrays), len(source_arrays))
    return matching_arrays
