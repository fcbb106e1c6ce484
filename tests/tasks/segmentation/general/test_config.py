import numpy as np
import pytest

from followme.engine.parameter_groups import ParameterGroups
from followme.errors import UserError
from followme.tasks import create_task
from followme.tasks.segmentation.general.config import infer_training_settings
from tests.helpers import make_config


def infer_settings(shapes, pixel_counts=(100, 100), **overrides):
    return infer_training_settings(make_config("segmentation", **overrides), np.array(shapes), np.array(pixel_counts))


def test_the_default_config_names_no_backbone():
    assert make_config("segmentation").model.backbone == ""


def test_the_schedule_grows_with_the_data():
    step_counts = [infer_settings([(360, 480)] * count)["num_steps"] for count in (1, 100, 10_000)]
    assert step_counts[0] < step_counts[1] < step_counts[2]


def test_given_settings_are_not_inferred():
    given = {
        "num_steps": 5,
        "eval_every": 5,
        "crops__size": 32,
        "inference__tile_size": 64,
        "loss__class_weights": "1,2",
    }
    assert infer_settings([(360, 480)], **given, inference__scales=1) == {}


def test_a_length_in_epochs_gets_a_validation_interval_in_epochs():
    settings = infer_settings([(360, 480)], num_epochs=8)
    assert settings["eval_every_epochs"] == 2 and "num_steps" not in settings


def test_one_large_image_does_not_decide_the_tile_size():
    assert infer_settings([(100, 120)] * 20 + [(3000, 4000)])["inference.tile_size"] == (128, 128)


@pytest.mark.parametrize(("crop_scales", "expected"), [("0.75,1.75", (1, 1.5)), ("0.1,0.3", (0.15, 0.25))])
def test_inference_scales_follow_the_training_scales(crop_scales, expected):
    assert infer_settings([(64, 64)], crops__scales=crop_scales)["inference.scales"] == expected


def test_the_tile_of_a_very_long_image_is_valid():
    assert infer_settings([(50, 9000)])["inference.tile_size"] == (64, 4096)


def test_more_classes_get_smaller_tiles():
    few, many = (infer_settings([(3000, 4000)], [1] * count)["inference.tile_size"] for count in (2, 150))
    assert np.prod(few) <= 2**20 and 150 * np.prod(many) <= 2**25


def test_class_weights_favour_rare_classes_and_average_one():
    weights = infer_settings([(64, 64)], (1600, 100, 0))["loss.class_weights"]
    assert weights[1] / weights[0] == pytest.approx(2, rel=1e-3) and np.isfinite(weights).all()
    assert np.average(weights, weights=(1600, 100, 0)) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [("vgg16", [0.03] * 4), ("resnet18", [1] * 4), ("resnet18.tv_in1k", [0, 0, 0, 0.1])],
)
def test_only_a_backbone_with_small_weights_gets_a_lower_rate(backbone, expected):
    config = make_config("segmentation", model__backbone=backbone)
    config.update_from_flattened_dict(infer_settings([(64, 64)], model__backbone=backbone))
    paths = [("conv1", "kernel"), ("bn1", "mean"), ("layer1", 0, "conv2", "kernel"), ("layer2", 0, "conv1", "kernel")]
    assert [ParameterGroups(config).get_scale(("backbone", *path)) for path in paths] == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("crops.size", 100),
        ("crops.scales", "2,1"),
        ("crops.balanced", 2),
        ("inference.tile_size", "64,100"),
        ("inference.tile_size", 100_000),
        ("inference.scales", ""),
        ("inference.scales", 100),
        ("loss.class_weights", "1,heavy"),
        ("loss.class_weights", "1,2,3"),
        ("loss.dice", -1),
        ("model.backbone", "resnet19"),
        ("model.decoder_widths", "8,8,8,8,8"),
    ],
)
def test_an_invalid_setting_is_named(key, value):
    with pytest.raises(UserError, match=f"config.{key} is"):
        create_task(make_config("segmentation", classes="a,b", **{key: value}))
