"""Drives: sequences of frames without a gap in time. Smoothing and the replay never cross a drive boundary."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from followme.data.examples import Example

_MAX_FRAME_INTERVAL = 0.5  # seconds between consecutive frames of one drive


class FrameLabels(NamedTuple):
    """The `labels` of a steering `Example`."""

    steering: float  # in the run's output unit
    speed: float | None  # metres per second
    time: float  # seconds


def get_times(examples: Sequence[Example]) -> Float[np.ndarray, " n"]:
    """Returns the timestamp of each of `examples`, in seconds."""
    return np.array([FrameLabels(*example.labels).time for example in examples])


def find_drives(times: Float[np.ndarray, " n"]) -> list[slice]:
    """Returns the slice of each drive in `times`. A long or negative interval starts a new drive."""
    intervals = np.diff(times)
    starts = np.flatnonzero((intervals < 0) | (intervals > _MAX_FRAME_INTERVAL)) + 1
    boundaries = [0, *starts.tolist(), len(times)]
    return [slice(start, stop) for start, stop in pairwise(boundaries) if start < stop]


def get_duration(times: Float[np.ndarray, " n"]) -> float:
    """Returns the total duration in seconds of the drives in `times`."""
    return float(sum(np.ptp(times[drive]) for drive in find_drives(times)))


def smooth_over_time(
    values: Float[np.ndarray, " n"], times: Float[np.ndarray, " n"], sigma_seconds: float
) -> Float[np.ndarray, " n"]:
    """Returns `values` filtered within each drive of `times` by a Gaussian of standard deviation `sigma_seconds`."""
    smoothed = values.copy()
    for drive in find_drives(times):
        duration = np.ptp(times[drive])
        if sigma_seconds and duration:
            sigma_frames = sigma_seconds * (len(times[drive]) - 1) / duration
            smoothed[drive] = scipy.ndimage.gaussian_filter1d(values[drive], sigma_frames, mode="nearest")
    return smoothed
