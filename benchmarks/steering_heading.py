"""Checks that a steering model corrects a heading error from the scene, and not from the artefacts of the warp.

    python -m benchmarks.steering_heading WORKDIR RECORDING...

No recording has a rotated camera, but rotating the entire frame is exact within the crop. The replay rotates the
cropped view instead, and can be trusted only if the corrective steering is about the same for both.
"""

import argparse
import json
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

import followme
from followme.data.examples import Example
from followme.data.images import read_image
from followme.experiment.datasets import find_splits
from followme.inference.predictor import Model
from followme.runtime import configure_process
from followme.tasks.steering.config import steering_config
from followme.tasks.steering.task import Steering
from followme.tasks.steering.view import View

_HEADING = 0.05  # radians
_FRAME_COUNT = 200


def measure_corrections(model: Model, examples: Sequence[Example]) -> dict[str, float]:
    """Returns the mean corrective steering of `model` for `examples`, rotated as entire frames and as cropped views."""
    task = model.task
    assert isinstance(task, Steering)
    settings = steering_config("pilotnet").input
    settings.size = task.camera.size
    rotate_frame, rotate_view = (
        jax.jit(partial(view.warp, lateral=0.0)) for view in (View(task.camera, settings), task.view)
    )
    corrections = []
    for example in examples:
        frame = read_image(example.files[0])
        steering = np.zeros((2, 2))
        for index, heading in enumerate((-_HEADING, _HEADING)):
            rotated_frame = task.fit_image(np.asarray(rotate_frame(frame, heading=heading)))
            rotated_view = np.asarray(rotate_view(task.fit_image(frame), heading=heading))
            steering[index] = np.concatenate([model.infer_one(view[None]) for view in (rotated_frame, rotated_view)])
        corrections.append((steering[0] - steering[1]) / 2)
    return dict(zip(("rotated_frames", "rotated_views"), np.mean(corrections, axis=0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir")
    parser.add_argument("recordings", nargs="+", help="the validation segments of each are used")
    flags = parser.parse_args()
    configure_process()
    model = followme.load(flags.workdir)
    for recording in flags.recordings:
        examples = find_splits(model.task, [recording]).validation
        corrections = measure_corrections(model, examples[:: max(len(examples) // _FRAME_COUNT, 1)])
        print(json.dumps({"recording": recording, **corrections}), flush=True)


if __name__ == "__main__":
    main()
