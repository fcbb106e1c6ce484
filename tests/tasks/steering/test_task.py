import jax
import numpy as np
import pytest

from followme.engine.network import Network
from followme.tasks import create_task
from tests.helpers import make_config


@pytest.mark.parametrize(("config_name", "expected"), [("steering_pilotnet", 1_594_311), ("steering_pooled", 69_645)])
def test_published_networks_have_the_published_parameter_count(config_name, expected):
    shapes = Network(create_task(make_config(config_name))).shapes
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == expected


@pytest.mark.parametrize("scale", [1, 2])
def test_pilotnet_input_is_rows_64_to_138_in_zero_centred_greyscale(scale):
    task = create_task(make_config("steering_pilotnet"))
    frame = np.full((160, 320, 3), 255, np.uint8)
    frame[63:140] = (255, 0, 0)
    image = task.fit_image(frame.repeat(scale, 0).repeat(scale, 1))
    inputs = np.asarray(task.preprocess(image[None]))
    assert inputs == pytest.approx(np.full((1, 66, 200, 1), 0.299 - 0.5), abs=0.002)


def test_the_loss_weights_the_mean_and_variance_over_views_separately():
    task = create_task(make_config("steering", loss__shared="1,2,3", loss__between_views="10,20,30"))
    batch = {"steering": np.zeros((2, 2))}
    outputs = np.array([[[0, 0.5, 0, 0, 0], [0, 0.5, 0, 0, 0]], [[0, 0, 0.5, 0, 0], [0, 0, -0.5, 0, 0]]])
    assert task.recovery.compute_loss(outputs, batch).tolist() == pytest.approx([2 * 0.25, 30 * 0.25])


def test_the_rms_output_scales_the_lateral_gain_and_keeps_its_sign_in_a_flip():
    gains = {"recovery__lateral_gain": 0.1, "recovery__rms_gain": 0.5, "recovery__heading_gain": 2}
    task = create_task(make_config("steering", **gains))
    labels = {"steering": 0.3, "lateral": 0.8, "heading": 0.05, "steering_rms": 0.4}
    outputs = task.recovery.compute_targets({name: np.full((1, 1), value) for name, value in labels.items()})[:, 0]
    expected = 0.3 - (0.1 + 0.5 * 0.4) * 0.8 - 2 * 0.05
    assert task.recovery.compute_steering(outputs).tolist() == pytest.approx([expected])
    assert task.recovery.compute_steering(task.recovery.mirror_outputs(outputs)).tolist() == pytest.approx([-expected])


def test_a_driver_who_keeps_right_is_fitted_in_both_flips_and_followed():
    recovery = create_task(make_config("steering")).recovery
    outputs = np.array([[0, 0.5, 0, 0, 0.5]])  # 0.5 m right of the axis, and so is the driver's line
    both_flips = np.concatenate([outputs, recovery.mirror_outputs(outputs)])
    batch = {"steering": np.zeros((2, 1)), "flip_sign": np.array([[1], [-1]])}
    assert recovery.compute_loss(both_flips, batch).tolist() == [0, 0]
    assert recovery.compute_steering(both_flips).tolist() == pytest.approx([0, 0.02])  # 1 m left of the line


def test_averaging_flips_negates_the_steering_of_a_mirrored_frame():
    task, rng = create_task(make_config("steering", recovery__line_offset=False)), np.random.default_rng(0)
    inputs, kernel = rng.normal(size=(5, 1, 8, 1)), rng.normal(size=(8, 4))
    steering, mirrored = (task.infer(lambda x: x[:, 0, :, 0] @ kernel, x) for x in (inputs, inputs[:, :, ::-1]))
    assert np.all(steering != 0)
    np.testing.assert_allclose(mirrored, -steering, atol=1e-6)


def test_the_validation_loss_omits_the_rms_output_which_has_no_label():
    recovery, outputs = create_task(make_config("steering")).recovery, np.array([[0, 0, 0, 0.5, 0]])
    batch = {"steering": np.zeros(1)}
    assert recovery.compute_loss(outputs, batch).tolist() == [0]
    assert recovery.compute_loss(outputs, batch | {"steering_rms": np.zeros(1)}).tolist() == [0.25]


@pytest.mark.parametrize("heading", [-0.12, 0.12])
def test_a_rotation_by_two_standard_deviations_repeats_no_edge_pixel_in_the_input(heading):
    view = create_task(make_config("steering")).view
    points = view.camera.warp_points(view.points, 0.0, heading)
    rows, columns = (np.asarray(coordinates)[view.input_window] for coordinates in points)
    assert rows.max() <= view.points[0].max()
    assert view.points[1].min() <= columns.min() < columns.max() <= view.points[1].max()


@pytest.mark.parametrize(("crop", "expected_height"), [("52,28,0,0", 36), ("74,6,0,0", 34), ("80,0,0,0", 32)])
def test_the_warps_margin_stays_within_the_frame_and_does_not_change_the_input(crop, expected_height):
    frame = np.random.default_rng(0).integers(256, size=(160, 320, 3), dtype=np.uint8)
    task, unwarped_task = (
        create_task(make_config("steering", input__crop=crop, viewpoint__heading=heading)) for heading in (0.06, 0)
    )
    image, expected = task.fit_image(frame), unwarped_task.fit_image(frame)
    assert (len(image), len(expected)) == (expected_height, 32)
    np.testing.assert_array_equal(task.preprocess(image[None]), unwarped_task.preprocess(expected[None]))
