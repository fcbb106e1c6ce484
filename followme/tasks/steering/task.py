"""The `Task` implementation for steering."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Key, Shaped, UInt8
from ml_collections import ConfigDict

from followme.data.decoding import decode_in_memory
from followme.data.examples import Arrays, Dataset, Example, Splits
from followme.data.images import read_image
from followme.data.sampler import Batch, Sampler
from followme.engine.models import create_model
from followme.engine.statistics import Statistics
from followme.engine.task import Infer, Metrics, Outputs, Task
from followme.errors import AspectRatioError, UserError
from followme.nn.calling import get_main_output
from followme.nn.images import standardize_log, to_unit_range
from followme.tasks.steering import augmentation, corruptions, geometry, inferred_settings, metrics
from followme.tasks.steering.config import ARCHITECTURES, check_steering_config, get_output_unit
from followme.tasks.steering.data import reader, synthetic
from followme.tasks.steering.data.log_discovery import LOG_SUFFIXES
from followme.tasks.steering.data.sampler import ViewSampler
from followme.tasks.steering.data.settings import ReaderSettings
from followme.tasks.steering.data.summary import summarize_examples
from followme.tasks.steering.evaluation import RecordingEvaluator
from followme.tasks.steering.models import MultiViewWrapper
from followme.tasks.steering.recovery import Recovery
from followme.tasks.steering.units import SteeringUnit
from followme.tasks.steering.vehicle import Vehicle
from followme.tasks.steering.view import Camera, View
from followme.tasks.steering.visualization import SteeringVisualizer

_REPLAY_HEADLINE_METRICS = ("mse", "interventions", "straight_interventions", "autonomy", "side_views_back")
_MARGIN_SIGMAS = 2.5  # the standard deviations of `viewpoint.heading` that the view's margin covers
_DECODING_VERSION = 2  # increment when `decode` or the synthetic roads change, to invalidate the cache


class Steering(Task):
    """Regresses the steering (-1..1, positive right) from one camera frame. `Task` documents the methods."""

    visualizer_class = SteeringVisualizer
    downloads = reader.DOWNLOADS
    source_suffixes = LOG_SUFFIXES
    higher_is_better = False
    prediction_name = "steering"

    def __init__(self, config: ConfigDict) -> None:
        check_steering_config(config)
        super().__init__(config)
        self.camera, self.vehicle = Camera(config.camera), Vehicle(config.vehicle)
        self.has_geometry = geometry.has_geometry(config)
        self.view = View(self.camera, config.input, _MARGIN_SIGMAS * config.viewpoint.heading)
        self.framing, self.camera_size = self.view.framing, self.camera.size
        self.unit = get_output_unit(config)
        self.recovery = Recovery(config)
        self.recording_evaluator = RecordingEvaluator(config, self.view, self.vehicle)
        may_replay = self.has_geometry and config.replay != "never"
        self.best_metric = "driving_error" if may_replay else "mse"
        self.headline_metrics = _REPLAY_HEADLINE_METRICS if may_replay else ("mse", "straight_mse", "mae")
        self._reads_sides = bool(config.sampling.side_cameras or self.camera.positions.any())
        sections = [config.camera.to_dict(), config.vehicle.to_dict()]
        self.decoding = [_DECODING_VERSION, *sections, self.framing, self.unit, self._reads_sides]

    @cached_property
    def _synthetic_dataset(self) -> synthetic.SyntheticDataset:
        return synthetic.SyntheticDataset(self.camera, self.vehicle)

    def find_examples(self, sources: Sequence[Path]) -> Splits:
        return reader.find_examples(sources, ReaderSettings.from_config(self.config))

    def synthetic_examples(self) -> Splits:
        if not self.has_geometry:
            raise UserError("The synthetic roads need a geometry in config.camera and config.vehicle; give --data.")
        return self._synthetic_dataset.make_splits()

    def infer_settings(self, splits: Splits) -> dict[str, Any]:
        return inferred_settings.infer_settings(self.config, splits.train or splits.all)

    def inspect(self, examples: Sequence[Example]) -> Metrics:
        return summarize_examples(examples, self.config, self.unit)

    def check_image(self, image: UInt8[np.ndarray, "_ _ 3"], origin: object = "The image") -> None:
        if not self.camera.matches_aspect_ratio(image):
            height, width = self.camera.size
            raise AspectRatioError(
                f"{origin} is {image.shape[1]}x{image.shape[0]}, not the shape of a {width}x{height} frame; "
                "give uncropped frames of that aspect ratio, or train for your camera with --config=steering_generic."
            )

    def fit_image(self, image: UInt8[np.ndarray, "_ _ 3"]) -> UInt8[np.ndarray, "h w c"]:
        self.check_image(image)
        return self.framing.fit(image)

    def decode(self, example: Example, corruption: corruptions.FrameCorruption | None = None) -> Arrays:
        """Returns the arrays of `example`. `corruption`, if given, is applied to each camera's uncropped frame."""
        steering, speed, time = example.labels
        camera_count = len(self.camera.positions) if self._reads_sides else 1
        if example.files:
            frames = [self._read_frame(path) for path in example.files[:camera_count]]
        else:
            frames = self._synthetic_dataset.render_frames(example)[:camera_count]
        if corruption:
            positions = self.camera.positions[: len(frames)]
            frames = [corruption(frame, position, time) for frame, position in zip(frames, positions, strict=True)]
        centre, *sides = map(self.fit_image, frames)
        arrays = {
            "image": centre,
            "has_sides": np.array(bool(sides)),
            "steering": np.array(self.unit.normalize(steering), np.float32),
            "speed": np.array(speed or 0, np.float32),
            "time": np.array(time, np.float64),
        }
        if self._reads_sides or self.has_geometry:
            arrays["sides"] = np.stack(sides or [centre, centre])
        return arrays

    def _read_frame(self, path: Path) -> UInt8[np.ndarray, "_ _ 3"]:
        frame = read_image(path)
        self.check_image(frame, path)
        return frame

    def altered(self, dataset: Dataset) -> Iterator[tuple[str, Dataset]]:
        for name, corruption in corruptions.make_frame_corruptions(self.camera if self.has_geometry else None).items():
            yield name, decode_in_memory(dataset.examples, partial(self.decode, corruption=corruption))
        yield from corruptions.generate_drive_variants(dataset)

    def sampler(self, train: Dataset) -> Sampler:
        return ViewSampler(train.arrays, self.camera, self.config)

    def build_model(self, rngs: nnx.Rngs) -> nnx.Module:
        input_shape = self.view.input_framing.shape
        return MultiViewWrapper(create_model(self.config, ARCHITECTURES, self.recovery.output_count, input_shape, rngs))

    def augment(self, batch: Batch, keys: Key[Array, " b"]) -> Batch:
        augment_example = partial(augmentation.augment_example, view=self.view, config=self.config)
        return jax.vmap(augment_example)(batch, keys)

    def preprocess(self, images: Shaped[Array, "b *views h w c"]) -> Float[Array, "b *views _ _ c"]:
        settings = self.config.input
        images = images[..., *self.view.input_window, :]
        if self.config.model.get("backbone") and self.config.model.architecture in ARCHITECTURES:
            return to_unit_range(images)  # the backbone applies its own normalization
        if settings.standardize:
            return standardize_log(images)
        low, high = settings.range
        return low + images.astype(jnp.float32) * ((high - low) / 255)

    def loss(self, outputs: Outputs, batch: Batch) -> Float[Array, " b"]:
        shape = *batch["steering"].shape, self.recovery.output_count
        return self.recovery.compute_loss(get_main_output(outputs, shape), batch)

    def infer(self, model: Callable[[Array], Outputs], inputs: Float[Array, "b h w c"]) -> Float[Array, " b"]:
        shape = inputs.shape[0], self.recovery.output_count
        outputs = get_main_output(model(inputs), shape)
        if self.config.average_flips:
            flipped_outputs = get_main_output(model(inputs[:, :, ::-1]), shape)
            outputs = (outputs + self.recovery.mirror_outputs(flipped_outputs)) / 2
        return jnp.clip(self.recovery.compute_steering(outputs), -1, 1)

    def statistics(self, prediction: Float[Array, ""], example: Batch) -> Statistics:
        return metrics.compute_statistics(prediction, example["steering"])

    def probe(self, infer: Infer, dataset: Dataset) -> Arrays:
        return self.recording_evaluator.compute_totals(infer, dataset)

    def summarize(self, totals: Arrays) -> Metrics:
        return metrics.summarize_totals(totals, self.unit)

    def interpret(self, prediction: Float[np.ndarray, ""], image: UInt8[np.ndarray, "_ _ 3"]) -> Metrics:
        values: Metrics = {"steering": round(float(prediction), 6)}
        if self.unit != SteeringUnit():
            values |= {"output": round(self.unit.denormalize(float(prediction)), 6), "unit": self.unit.describe()}
        return values


create = Steering
