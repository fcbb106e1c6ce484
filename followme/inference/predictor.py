"""Runs trained models on images, for the commands and the Python API."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import cast

import jax
import numpy as np
from jaxtyping import ArrayLike, UInt8

from followme.data.tiling import Tiling
from followme.engine import hosts, parallel
from followme.engine.evaluator import Evaluator
from followme.engine.network import Network, Weights
from followme.engine.task import Metrics, Task
from followme.errors import UserError
from followme.io.gcs import PathOrUri
from followme.runs.checkpoints import Checkpoints
from followme.runs.run import Run
from followme.runtime import compiler
from followme.tasks import create_task

type RgbImage = UInt8[np.ndarray, "_ _ 3"]  # RGB, of any size

_MAX_BATCH_SIZE = 16  # the last batch is padded, and a caller may hold two batches of full-resolution images


class Model:
    """Predicts with `network` and `weights` from uint8 RGB images of any size."""

    def __init__(self, network: Network, weights: Weights) -> None:
        self.task: Task = network.task
        self.network = network
        self.weights = weights

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the model's outputs. Empty for regression."""
        return list(self.task.classes)

    @property
    def is_tiled(self) -> bool:
        """Whether the model predicts for each pixel at an image's own size, instead of resizing the image."""
        return isinstance(self.task.framing, Tiling)

    def __call__(self, images: RgbImage | Iterable[RgbImage]) -> np.ndarray | list[np.ndarray]:
        """Predicts for one image or for many.

        Args:
            images: A uint8 RGB array of shape (height, width, 3), or a batch or iterable of such arrays.

        Returns:
            The float32 prediction for one image, or the predictions for many stacked along axis 0. They are a
            list instead if their shapes differ, as they do for images of mixed sizes in general segmentation.

        Raises:
            ValueError: An image has another dtype or shape.
        """
        if isinstance(images, np.ndarray) and images.ndim < 4:
            return self.predict_one(images)
        predictions = list(self.stream(images))
        have_one_shape = len({prediction.shape for prediction in predictions}) <= 1
        return np.array(predictions, np.float32) if have_one_shape else predictions

    def predict_one(self, image: RgbImage) -> np.ndarray:
        """Returns the prediction for `image`, with the least latency."""
        if self.is_tiled:
            return next(self.stream([image]))
        return np.array(self.infer_one(self._fit_image(image)[None]))[0, ...]

    def stream(self, images: Iterable[RgbImage]) -> Iterator[np.ndarray]:
        """Yields the prediction for each of `images`, batched across all devices and up to two batches ahead."""
        if self.is_tiled:
            return self._stream_tiled(images, labels=False)
        return self.stream_fitted(self._fit_image(image).copy() for image in images)  # a camera may reuse its buffer

    def stream_fitted(self, images: Iterable[UInt8[np.ndarray, "h w c"]]) -> Iterator[np.ndarray]:
        """As `stream`, for `images` that are results of `task.fit_image`."""
        return self._predict_batched(images)

    def segment(self, image: RgbImage) -> UInt8[np.ndarray, "h w"]:
        """Returns the class id of each pixel of `image`, in memory that does not grow with the number of classes.

        Raises:
            ValueError: The model is not of the `segmentation` config, or `image` has another dtype or shape.
        """
        return next(self.stream_labels([image]))

    def stream_labels(self, images: Iterable[RgbImage]) -> Iterator[UInt8[np.ndarray, "h w"]]:
        """Yields the result of `segment` for each of `images`, batched like `stream`."""
        if not self.is_tiled:
            raise ValueError("Only a model of the segmentation config returns labels; call model(image) instead.")
        return self._stream_tiled(images, labels=True)

    def describe(self, image: RgbImage) -> Metrics:
        """Returns the dictionary that `followme predict --json` prints for `image`."""
        return self.task.interpret(self.segment(image) if self.is_tiled else self.predict_one(image), image)

    @cached_property
    def evaluator(self) -> Evaluator:
        """The evaluator of this network, at `config.eval_batch_size`."""
        return Evaluator(self.network, self.task.config.eval_batch_size)

    @cached_property
    def _predict_batched(self) -> Callable[..., Iterator[np.ndarray]]:
        evaluator = Evaluator(self.network, min(self.task.config.eval_batch_size, _MAX_BATCH_SIZE))
        return partial(evaluator.predict_images, parallel.replicate(self.weights))

    @cached_property
    def infer_one(self) -> Callable[[UInt8[np.ndarray, "1 h w c"]], ArrayLike]:
        """The compiled low-latency function from a batch of one fitted image to a batch of one prediction."""
        # Constant weights skip the argument checks of each call, and let XLA constant-fold the BatchNorm parameters.
        weights = jax.device_get(self.weights)
        pixel_count = math.prod(self.task.framing.size)
        return compiler.jit(lambda images: self.network.infer(weights, images), pixel_count=pixel_count)

    def _fit_image(self, image: RgbImage) -> UInt8[np.ndarray, "h w c"]:
        return self.task.fit_image(_validate_image(image))

    def _stream_tiled(self, images: Iterable[RgbImage], *, labels: bool) -> Iterator[np.ndarray]:
        """Tiles of consecutive images share batches, and have one shape, so a new image size compiles nothing."""
        tiling = cast("Tiling", self.task.framing)
        pending_shapes: deque[tuple[int, ...]] = deque()

        def cut_tiles() -> Iterator[np.ndarray]:
            for image in map(_validate_image, images):
                pending_shapes.append(image.shape)
                yield from tiling.cut(image)

        predictions = self._predict_batched(cut_tiles(), labels=labels)
        for first_tile in predictions:
            yield tiling.stitch(chain([first_tile], predictions), pending_shapes.popleft())


class TrainedModel(Model):
    """The model in one `checkpoint` of `run`: "best", "latest" or a step number. `step` is the restored step."""

    def __init__(self, run: Run, checkpoint: str = "best") -> None:
        network = Network(create_task(run.config))

        def restore_weights() -> tuple[int, Weights]:
            checkpoints = Checkpoints(run.checkpoint_directory)
            if not checkpoints.steps:
                raise UserError(f"{run.storage} holds no checkpoint yet; train for longer.")
            return checkpoints.restore_weights(checkpoint, network.shapes)

        self.run = run
        self.step, weights = hosts.run_on_process_zero(restore_weights)
        super().__init__(network, weights)


def open_model(workdir: PathOrUri, checkpoint: str = "best") -> TrainedModel:
    """Returns the model in `checkpoint` ("best", "latest" or a step number) of the run directory `workdir`."""
    return TrainedModel(Run.open(workdir), checkpoint)


def _validate_image(image: RgbImage) -> RgbImage:
    """Returns `image` as an array, or raises `ValueError` unless it is uint8 RGB."""
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise ValueError(
            f"image must be uint8 RGB of shape (height, width, 3), but has dtype {image.dtype} and shape {image.shape}."
        )
    return image
