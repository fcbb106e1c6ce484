import numpy as np
import pytest

from followme.data.examples import index_batch
from followme.tasks import create_task
from tests.helpers import make_config, make_dataset, sample_batch

SAMPLE_COUNT = 3000


def sample_views(config_name, steering, has_sides=True):
    """Returns `SAMPLE_COUNT` views of frames labelled `steering`. Each image is one pixel, the camera index."""
    frame_count = len(steering)
    train = {
        "image": np.zeros((frame_count, 1, 1, 1), np.uint8),
        "sides": np.tile(np.uint8([1, 2]).reshape(2, 1, 1, 1), (frame_count, 1, 1, 1, 1)),
        "has_sides": np.full(frame_count, has_sides),
        "steering": np.array(steering, np.float32),
        "time": np.arange(frame_count) / 10,
    }
    sampler = create_task(make_config(config_name)).sampler(make_dataset(train))
    batch = sample_batch(sampler, np.arange(SAMPLE_COUNT) % frame_count)
    batch = {name: np.asarray(array) for name, array in batch.items()}  # indexing on the host is much faster
    return [index_batch(batch, (index, 0)) for index in range(SAMPLE_COUNT)]


def test_side_cameras_have_the_configured_fraction_and_correction():
    samples = [
        (view["image"].item(), round(float(view["steering"]), 3), round(float(view["position"]), 3))
        for view in sample_views("steering_pooled", [0.1])
    ]
    for expected in ((0, 0.1, 0), (1, 0.4, -0.806), (2, -0.2, 0.825)):
        assert samples.count(expected) == pytest.approx(1000, abs=80)


def test_frames_without_side_images_use_the_centre_camera():
    views = sample_views("steering_pooled", [0.1], has_sides=False)
    assert {view["image"].item() for view in views} == {0}


def test_balancing_samples_the_bins_uniformly():
    views = sample_views("steering_pilotnet", [0] * 97 + [0.25, 0.625, -0.625])
    steering = [float(view["steering"]) for view in views]
    counts = [steering.count(value) for value in (0, 0.25, 0.625, -0.625)]
    assert counts == pytest.approx([1000, 1000, 500, 500], abs=80)


def test_the_rms_steering_is_that_of_the_frames_nearby():
    views = sample_views("steering", [0.1, -0.1] * 300 + [0.5, -0.5] * 300)
    assert [views[index]["steering_rms"] for index in (0, 600, 1199)] == pytest.approx([0.1, 0.13**0.5, 0.5], abs=0.005)
