"""Runs a checkpoint on image files and videos, and saves images or a video of the predictions."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from followme.data.examples import log_skipped
from followme.engine import hosts, parallel
from followme.engine.task import Metrics
from followme.errors import UserError
from followme.inference import input_files
from followme.inference.input_files import Frame, is_video
from followme.inference.predictor import Model, open_model
from followme.io.gcs import PathOrUri
from followme.nn import ops
from followme.runtime.compiler import is_cpu_backend


class PredictionSummary(NamedTuple):
    """The result of `predict_files`."""

    frame_count: int
    skipped_count: int
    is_synthetic: bool  # whether the model was trained on synthetic data


def predict_files(
    workdir: PathOrUri,
    checkpoint: str,
    input_paths: Sequence[Path],
    on_prediction: Callable[[Frame, Metrics, str], None],
    output_path: Path | None = None,
    frame_rate: float | None = None,
) -> PredictionSummary:
    """Predicts for every frame of `input_paths`, in order and in constant memory.

    Args:
        workdir: The run directory.
        checkpoint: "best", "latest" or a step.
        input_paths: Image files, directories of them and videos.
        on_prediction: Receives each frame, the result of `Task.interpret` and its text.
        output_path: If given, a directory for images of the predictions, or an .mp4 file.
        frame_rate: Of the .mp4 file. By default the timing of the input is kept.
    """
    if output_path and is_video(output_path) and output_path.suffix.lower() != ".mp4":
        raise UserError(f"--out={output_path} must be a directory, or a video that ends in .mp4.")
    paths, skipped = input_files.find_input_files(input_paths, output_path)
    hosts.require_equal("number of images", len(paths))
    model = open_model(workdir, checkpoint)
    parallel.log_devices()
    task, visualizer = model.task, model.task.visualizer
    errors: list[str] = []
    frame_count, write_video_frame, stems = 0, None, {}
    with ExitStack() as stack:
        if is_cpu_backend() and len(paths) == 1 and not is_video(paths[0]) and not model.is_tiled:
            stack.enter_context(ops.use_cpu_forms(False))  # loading the CPU kernels takes longer than one image does
        if output_path and hosts.is_process_zero():
            if is_video(output_path):
                from followme.data import videos  # FFmpeg is slow to load

                output_rate = frame_rate or input_files.choose_frame_rate(paths[0])
                write_video_frame = stack.enter_context(videos.open_video_writer(output_path, output_rate))
                render_frame = visualizer.make_video_renderer(model.network.make_module(model.weights))
            else:
                stems = input_files.choose_output_stems(paths, output_path)
        total = None if any(map(is_video, paths)) else len(paths)
        results = predict_frames(model, paths, errors)
        for frame, prediction in tqdm(results, "Predicting", total, leave=False, disable=None):
            frame_count += 1
            values = task.interpret(prediction, frame.image)
            on_prediction(frame, values, visualizer.format_prediction(values))
            if write_video_frame:
                write_video_frame(render_frame(prediction, frame.image), None if frame_rate else frame.duration)
            elif stems:
                frame_name = "" if frame.frame_index is None else f"{frame.frame_index:06d}"
                visualizer.save_images(prediction, frame.image, stems[frame.path] / frame_name)
        if not frame_count:
            raise UserError(errors[0] if errors else f"{paths[0]} has no frames; give another video.")
    log_skipped(skipped + errors)
    return PredictionSummary(frame_count, len(skipped) + len(errors), model.run.synthetic)


def predict_frames(model: Model, paths: Sequence[Path], errors: list[str]) -> Iterator[tuple[Frame, np.ndarray]]:
    """Yields each usable frame of `paths` with what `Task.interpret` takes, and adds the others to `errors`."""
    prepare = np.asarray if model.is_tiled else model.task.fit_image
    stream = model.stream_labels if model.is_tiled else model.stream_fitted
    pending_frames: deque[Frame] = deque()

    def iterate_inputs() -> Iterator[np.ndarray]:
        for frame, model_input in input_files.load_frames(paths, model.task, prepare, errors):
            pending_frames.append(frame)
            yield model_input

    for prediction in stream(iterate_inputs()):
        yield pending_frames.popleft(), prediction
