"""Report elements, prediction files and video frames for the steering task."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from followme.data.examples import Arrays, Dataset, Example
from followme.engine.task import Metrics
from followme.io.outputs import write_table
from followme.tasks.steering import metrics, overlays
from followme.tasks.steering.data.drives import FrameLabels, find_drives
from followme.tasks.steering.data.log_discovery import PREDICTION_HEADINGS
from followme.tasks.steering.replay import MAX_OFFSET
from followme.tasks.steering.vehicle import Vehicle
from followme.tasks.steering.view import Camera
from followme.visualization.elements import Chart, Gallery, ReportElement, Tile
from followme.visualization.visualizer import PredictExamples, RenderFrame, Visualizer

if TYPE_CHECKING:
    from followme.tasks.steering.task import Steering

_HISTOGRAM_EDGES = np.linspace(-1, 1, 42)
_WORST_FRAME_COUNT = 9
_SUPPRESSION_RADIUS = 15  # frames skipped around each of the worst frames, since neighbours have similar errors
_TILE_WIDTH = 324  # pixels


class SteeringVisualizer(Visualizer):
    """Presents steering predictions. `Visualizer` documents the methods."""

    task: Steering

    image_suffix = "steering"

    def format_metrics(self, summary: Metrics) -> str:
        return metrics.format_metrics(summary, self.task.unit)

    def save_predictions(
        self, predictions: Iterator[np.ndarray], examples: Sequence[Example], output_directory: Path
    ) -> None:
        denormalize = self.task.unit.denormalize
        rows = [
            (example.origin, FrameLabels(*example.labels).steering, round(denormalize(float(prediction)), 6))
            for example, prediction in zip(examples, predictions, strict=True)
        ]
        write_table(output_directory / "predictions.csv", PREDICTION_HEADINGS, rows)

    def render_prediction(self, prediction: Float[np.ndarray, ""], image: UInt8[np.ndarray, "_ _ 3"]) -> Image.Image:
        geometry = self._get_geometry()
        return overlays.draw_steering(image, float(prediction), geometry, with_gauge=not geometry)

    def make_video_renderer(self, model: Any) -> RenderFrame:
        task, framing = self.task, self.task.view.input_framing
        compute_saliency = self._make_saliency_function(model)

        def render_frame(prediction: np.ndarray, image: UInt8[np.ndarray, "_ _ 3"]) -> Image.Image:
            saliency = compute_saliency(task.fit_image(image))
            frame = overlays.overlay_saliency(image, saliency, framing.rows, framing.columns)
            return overlays.draw_steering(frame, float(prediction), self._get_geometry(), with_gauge=True)

        return render_frame

    def plot_dataset(self, train: Dataset, sampled: Arrays) -> Iterator[ReportElement]:
        recorded = train.arrays["steering"]
        yield _plot_steering_histograms(recorded, sampled["steering"].ravel(), flip=self.task.config.augment.flip)
        yield _plot_frames_by_steering(train.arrays["image"], recorded)

    def plot_example(self, example: Arrays) -> Tile:
        targets = self.task.recovery.compute_targets(jax.device_put(example))
        steering = np.asarray(self.task.recovery.compute_steering(targets[:, 0]))
        return Tile(np.vstack(list(example["image"])), ", ".join(f"{value:+.2f}" for value in steering))

    def plot_results(
        self, details: Arrays, dataset: Dataset, predict: PredictExamples, model: Any
    ) -> Iterator[ReportElement]:
        frames, predicted = dataset.arrays, details["predicted"]
        yield _plot_steering_over_time(predicted, frames)
        if "offsets" in details:
            yield _plot_replay(details["offsets"], frames["time"])
        yield self._plot_worst_frames(predicted, dataset, model)

    def _get_geometry(self) -> tuple[Camera, Vehicle] | None:
        return (self.task.camera, self.task.vehicle) if self.task.has_geometry else None

    def _plot_worst_frames(self, predicted: Float[np.ndarray, " n"], dataset: Dataset, model: Any) -> Gallery:
        recorded = dataset.arrays["steering"]
        compute_saliency = self._make_saliency_function(model)
        indices = select_worst_frames(predicted - recorded)
        tiles = []
        for index, image in zip(indices, dataset.arrays["image"][indices], strict=True):
            trimmed = image[self.task.view.input_window]
            values = f"recorded {recorded[index]:+.2f}, predicted {predicted[index]:+.2f}"
            caption = f"{values}\n{dataset.examples[index].name}"
            tiles.append(Tile(stack_with_saliency(trimmed, compute_saliency(image)), caption))
        note = "Below each frame is its saliency map (VisualBackProp), in green."
        if not hasattr(model.network, "compute_feature_maps"):
            note = "The saliency maps below the frames are empty, because the model has no compute_feature_maps method."
        return Gallery("Worst frames", note, tiles, _TILE_WIDTH)

    def _make_saliency_function(self, model: Any) -> Callable[[UInt8[np.ndarray, "h w c"]], Float[np.ndarray, "_ _"]]:
        if not hasattr(model.network, "compute_feature_maps"):
            return lambda image: np.zeros(self.task.view.input_framing.size, np.float32)

        @jax.jit
        def compute_feature_maps(image: UInt8[jax.Array, "h w c"]) -> Any:
            return model.network.compute_feature_maps(self.task.preprocess(image[None]), None)

        def compute_saliency(image: UInt8[np.ndarray, "h w c"]) -> Float[np.ndarray, "_ _"]:
            batched_maps = jax.device_get(compute_feature_maps(image))
            return overlays.compute_saliency([feature_map[0] for feature_map in batched_maps])

        return compute_saliency


def select_worst_frames(errors: Float[np.ndarray, " n"]) -> list[int]:
    """Returns the indices of the largest absolute `errors` in descending order, with non-maximum suppression."""
    selected: list[int] = []
    for index in np.argsort(-np.abs(errors)).tolist():
        if len(selected) == _WORST_FRAME_COUNT:
            break
        if all(abs(index - other) > _SUPPRESSION_RADIUS for other in selected):
            selected.append(index)
    return selected


def stack_with_saliency(image: UInt8[np.ndarray, "h w c"], saliency: Float[np.ndarray, "_ _"]) -> np.ndarray:
    """Returns `image` stacked above a darkened greyscale copy with `compute_saliency` overlaid."""
    rgb = np.broadcast_to(image, (*image.shape[:2], 3))
    darkened = (0.5 * rgb.mean(-1, keepdims=True)).astype(np.uint8)
    return np.vstack([rgb, overlays.overlay_saliency(darkened.repeat(3, axis=-1), saliency)])


def _plot_steering_histograms(
    recorded: Float[np.ndarray, " n"], sampled: Float[np.ndarray, " samples"], *, flip: bool
) -> Chart:
    note = "The last panel includes this config's cameras, smoothing, balancing and flips, but not its warps."
    chart = Chart("Steering", note, panels=3)
    panels = {
        "raw": recorded,
        "flipped": np.r_[recorded, -recorded],
        "as sampled": np.r_[sampled, -sampled] if flip else sampled,
    }
    for axes, (title, values) in zip(chart.axes, panels.items(), strict=True):
        axes.hist(np.clip(values, -1, 1), _HISTOGRAM_EDGES, weights=np.full(len(values), 100 / len(values)))
        axes.set(title=title, xlabel="steering", ylabel="% of frames")
    return chart


def _plot_frames_by_steering(images: UInt8[np.ndarray, "n h w c"], steering: Float[np.ndarray, " n"]) -> Gallery:
    targets = np.linspace(steering.min(), steering.max(), 9)
    nearest_indices = dict.fromkeys(int(np.abs(steering - target).argmin()) for target in targets)
    tiles = [Tile(images[index], f"{steering[index]:+.2f}") for index in nearest_indices]
    return Gallery("From left to right", "", tiles, _TILE_WIDTH)


def _plot_steering_over_time(predicted: Float[np.ndarray, " n"], frames: Arrays) -> Chart:
    seconds = _compute_elapsed_seconds(frames["time"])
    chart = Chart("Predicted and recorded steering", "Gaps between drives are omitted.")
    axes = chart.axes[0]
    axes.plot(seconds, frames["steering"], color="#a8b0ba", linewidth=1, label="recorded")
    axes.plot(seconds, predicted, linewidth=1, label="predicted")
    axes.set(xlabel="seconds", ylabel="steering")
    chart.figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return chart


def _plot_replay(offsets: Float[np.ndarray, " steps"], times: Float[np.ndarray, " n"]) -> Chart:
    elapsed = _compute_elapsed_seconds(times)
    seconds = np.concatenate([elapsed[drive][1:] for drive in find_drives(times)])  # a first frame has no offset
    is_intervention = np.abs(offsets) > MAX_OFFSET
    note = f"The model drives through warped frames. A red dot is an intervention: an offset above {MAX_OFFSET:g} m."
    chart = Chart("Replay", note)
    axes = chart.axes[0]
    axes.axhspan(-MAX_OFFSET, MAX_OFFSET, color="#f1f4f8")
    axes.plot(seconds, offsets, linewidth=1)
    axes.plot(seconds[is_intervention], offsets[is_intervention], "o", color="#d02020", markersize=5)
    axes.set(xlabel="seconds", ylabel="metres right of the driver")
    return chart


def _compute_elapsed_seconds(times: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Returns `times` relative to the first frame, excluding the gaps between drives."""
    intervals = np.diff(times, prepend=times[0])
    intervals[[drive.start for drive in find_drives(times)]] = 0
    return intervals.cumsum()
