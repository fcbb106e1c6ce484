"""Measures inference from a directory of images, and from a video, to NumPy predictions, without start-up.

followme runs the pipeline of `predict`. A baseline decodes, fits and predicts one frame at a time, as is usual.
"""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, count, cycle, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from benchmarks.followme_steps import create_untrained_model
from benchmarks.harness import restore_onednn_default
from benchmarks.implementations import IMPLEMENTATIONS
from benchmarks.inputs import make_plain_config
from benchmarks.throughput import Trial, make_trial, measure_throughput, report_ratios
from followme.data.images import find_images
from followme.data.videos import open_video_writer
from followme.inference.file_prediction import predict_frames
from followme.inference.input_files import is_video
from followme.tasks import create_task

_IMAGE_COUNT = 512
_FRAMES_PER_ITERATION = 16  # a batch of `predict`
_VIDEO_FRAME_RATE = 15
_PASS_COUNT = 20  # over the inputs, in one call of the pipeline


def run_benchmark(config_name: str, baselines: Sequence[str], seconds: float, source: str) -> dict[str, Any]:
    """Times `config_name` in followme and `baselines` on images in `source`, and on an H.264 video of them."""
    image_paths = [path for path in find_images(Path(source)) if path.parent.name != "masks"][:_IMAGE_COUNT]
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        video_path = Path(directory, "frames.mp4")
        with open_video_writer(video_path, _VIDEO_FRAME_RATE) as add_frame:
            for pixels in _decode_frames(image_paths):
                add_frame(Image.fromarray(pixels))
        for kind, paths in (("images", image_paths), ("video", [video_path])):
            factories = {name: partial(_prepare_trial, config_name, name, paths) for name in ("followme", *baselines)}
            results[kind] = report_ratios(f"{kind} {config_name}", measure_throughput(factories, seconds))
    return results


def _prepare_trial(config_name: str, implementation: str, paths: list[Path]) -> Trial:
    restore_onednn_default()
    config = make_plain_config(config_name)
    predictions: Iterator[object]
    if implementation == "followme":
        model = create_untrained_model(config)
        predictions = chain.from_iterable(predict_frames(model, paths * _PASS_COUNT, []) for _ in count())
    else:
        task = create_task(config)
        predict = IMPLEMENTATIONS[implementation].build_predictor(make_plain_config(config_name), task.framing.shape)
        predictions = (predict(task.fit_image(pixels)) for pixels in _decode_frames(cycle(paths)))

    def consume_predictions(iteration_count: int) -> None:
        deque(islice(predictions, iteration_count * _FRAMES_PER_ITERATION), maxlen=0)

    return make_trial(consume_predictions, _FRAMES_PER_ITERATION)


def _decode_frames(paths: Iterable[Path]) -> Iterator[np.ndarray]:
    for path in paths:
        if is_video(path):
            with av.open(str(path)) as video:
                yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))
        else:
            yield np.asarray(Image.open(path).convert("RGB"))
