"""The camera, the vehicle and the replay."""

import math
import tarfile

import jax
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from followme.config import load_config, resolve_config
from followme.data.examples import index_batch
from followme.data.images import read_image
from followme.tasks import create_task
from followme.tasks.steering import replay
from followme.tasks.steering.data.synthetic import Road
from followme.tasks.steering.vehicle import Pose, Vehicle
from tests.helpers import get_reference_path, make_config

VEHICLE = Vehicle(load_config("steering").vehicle)


@pytest.fixture(scope="module")
def task():
    """A task whose view covers the ground from 12 m ahead to the bonnet."""
    return create_task(resolve_config("steering", {"input.crop": "75,27,0,0", "input.size": "58,320"}, synthetic=False))


@pytest.fixture(scope="module")
def constant_policy_task():
    """A task whose compiled replay is shared by the policies of `make_constant_policy`."""
    return create_task(make_config("steering"))


def fill_predictions(steering, views):
    return jax.numpy.full(len(views), steering)


def make_constant_policy(steering):
    return jax.tree_util.Partial(fill_predictions, np.float32(steering))


def compute_image_mse(image, expected):
    return np.square(np.asarray(image, float) - expected)[:, 50:-50].mean()  # a warp is undefined near the borders


def make_drive(count, steering=0.0):
    return {"time": np.arange(count) / 10, "speed": np.full(count, 10.0), "steering": np.full(count, steering)}


def compute_offsets(policy, drive):
    """Steps the replay's vehicle in float64. `policy` maps a frame's index to the steering."""
    motion, pose, offsets = replay.get_motion(drive), Pose(), []
    with jax.enable_x64():
        for index in range(len(drive["time"])):
            pose, offset = replay.advance_pose(VEHICLE, pose, policy(index), index_batch(motion, index))
            offsets.append(float(offset))
    return np.array(offsets)[motion["continues"]]


def test_constant_steering_drives_a_circle_of_the_analytic_radius():
    radius = 2.87 / math.tan(math.radians(25 * 0.4))
    poses = [Pose()]
    for _ in range(100):
        poses.append(VEHICLE.drive(poses[-1], 0.4, 2 * math.pi * radius / 100))
    assert [math.hypot(pose.right - radius, pose.forward) for pose in poses] == pytest.approx([radius] * 101)
    assert poses[25] == pytest.approx((radius, radius, math.pi / 2))
    assert poses[100] == pytest.approx((0, 0, 2 * math.pi), abs=1e-9)
    assert VEHICLE.compute_steering(1 / radius) == pytest.approx(0.4)


def test_the_camera_has_the_measured_horizon_and_parallax(task):
    rows, columns = task.camera.warp_points((np.array([40, 60.5, 100, 130]), 160), lateral=-0.806, heading=0)
    assert np.asarray(rows) == pytest.approx([40, 60.5, 100, 130], abs=1e-3)
    assert 160 - np.asarray(columns) == pytest.approx(0.627 * np.array([0, 0, 39.5, 69.5]), abs=0.4)


@pytest.mark.parametrize(("camera", "position"), [("left", -0.806), ("right", 0.825)])
def test_a_warped_centre_frame_matches_the_real_side_frame(task, tmp_path, camera, position):
    warped_errors, unwarped_errors = [], []
    with tarfile.open(get_reference_path("driving/driving_sample.tar.gz")) as tar:
        files = {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
    for name in sorted(name for name in files if "/center_" in name)[::10]:
        (tmp_path / "centre").write_bytes(files[name])
        (tmp_path / "side").write_bytes(files[name.replace("center_", f"{camera}_")])
        centre, side = (task.fit_image(read_image(tmp_path / stem)) for stem in ("centre", "side"))
        warped_errors.append(compute_image_mse(task.view.warp(centre, position, 0.0), side))
        unwarped_errors.append(compute_image_mse(centre, side))
    assert np.mean(warped_errors) < 0.5 * np.mean(unwarped_errors)


@pytest.mark.parametrize("offset", [Pose(0.7), Pose(-0.3, 0, 0.08), Pose(0.2, 0, -0.1), Pose(-1.0, 0, -0.05)])
def test_the_warped_view_matches_a_frame_rendered_at_the_same_pose(task, offset):
    road = Road(0)
    views = [task.fit_image(road.render_frame(task.camera, road.start, position)) for position in task.camera.positions]
    frame = {"image": views[0], "sides": np.array(views[1:]), "has_sides": True}
    shifted_pose = road.start._replace(heading=road.start.heading + math.pi / 2).move_along_arc(offset.right)
    pose = shifted_pose._replace(heading=road.start.heading + offset.heading)
    expected = task.fit_image(road.render_frame(task.camera, pose))
    warped = task.recording_evaluator.replay.render_view(frame, offset)
    assert compute_image_mse(warped, expected) < 0.5 * compute_image_mse(views[0], expected)


def test_the_recorded_steering_gives_zero_offsets():
    drive = make_drive(50) | {"steering": np.sin(np.arange(50))}
    offsets = compute_offsets(lambda index: drive["steering"][index], drive)
    assert offsets == pytest.approx(np.zeros(49), abs=1e-9)


def test_leaving_the_path_on_a_circle_needs_interventions_at_known_intervals():
    radius = 2.87 / math.tan(math.radians(2.5))  # the offset reaches 1 m after 11.5 m
    offsets = compute_offsets(lambda index: 0.1, make_drive(40))
    assert offsets[:12] == pytest.approx(radius * (1 - np.cos(np.arange(1, 13) / radius)))
    assert np.flatnonzero(np.abs(offsets) > 1).tolist() == [11, 23, 35]


def test_driving_straight_in_a_right_turn_gives_negative_offsets():
    assert (compute_offsets(lambda index: 0.0, make_drive(12, steering=0.1)) < 0).all()


def test_each_drive_starts_on_the_drivers_path():
    drive = make_drive(20)
    drive["time"][10:] += 1
    offsets = compute_offsets(lambda index: 0.1, drive)
    assert offsets[:9] == pytest.approx(offsets[9:])


def test_the_compiled_replay_carries_the_pose_across_chunks_and_resets_it_between_drives(constant_policy_task):
    task = constant_policy_task
    drive = make_drive(300) | {"steering": np.sin(np.arange(300)) / 50}
    drive["time"][200:] += 1
    images = np.zeros((300, 3, *task.view.shape), np.uint8)
    frames = drive | {"image": images[:, 0], "sides": images[:, 1:], "has_sides": np.arange(300) < 10}
    steps = task.recording_evaluator.replay.run(make_constant_policy(0.02), frames)
    totals = replay.sum_replay(steps)
    expected = compute_offsets(lambda index: 0.02, drive)
    assert steps["offset"][steps["continues"]] == pytest.approx(expected, abs=1e-5)
    assert (totals["steps"], totals["side_views"]) == (298, 20)
    assert totals["interventions"] == np.sum(np.abs(expected) > 1) > 5


def test_departures_are_counted_by_a_car_that_is_reset_only_beyond_two_metres(constant_policy_task):
    images = np.zeros((40, 3, *constant_policy_task.view.shape), np.uint8)
    frames = make_drive(40) | {"image": images[:, 0], "sides": images[:, 1:], "has_sides": np.zeros(40, bool)}
    totals = replay.sum_replay(constant_policy_task.recording_evaluator.replay.run(make_constant_policy(0.1), frames))
    # On this circle, the offset reaches 1 m after 11.5 m and 2 m after 16.3 m.
    assert (totals["interventions"], totals["departures"], totals["straight_departures"]) == (3, 2, 0)


@pytest.mark.parametrize("heading", [0.0, 0.05])  # at 0, every row coordinate is within rounding of an integer
def test_the_compiled_warp_matches_scipys_interpolation(constant_policy_task, heading):
    view = constant_policy_task.view
    image = np.random.default_rng(0).integers(256, size=view.shape, dtype=np.uint8)
    rows, columns = np.broadcast_arrays(*view.camera.warp_points(view.points, 0.8, heading))
    coordinates = [(rows - 52) * 32 / 80 - 0.5, columns * 128 / 320 - 0.5]  # the crop is rows 52 to 132
    expected = map_coordinates(image[..., 0].astype(float), coordinates, order=1, mode="nearest")
    assert np.asarray(jax.jit(view.warp)(image, 0.8, heading))[..., 0] == pytest.approx(expected, abs=0.51)
