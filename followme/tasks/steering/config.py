"""The steering task's default config and its validation. Every augmentation is disabled by default."""

import math

from ml_collections import ConfigDict

from followme.config import Architecture, make_model_config, require_architecture
from followme.config_checks import (
    require_at_least,
    require_choice,
    require_fraction,
    require_layer_widths,
    require_probability,
    require_range,
    require_setting,
)
from followme.engine.settings import engine_config, sealed
from followme.tasks.steering import geometry
from followme.tasks.steering.data.settings import AUTO
from followme.tasks.steering.units import DIRECTIONS, NORMALIZED, UNITS, SteeringUnit
from followme.user_code import is_user_name

ARCHITECTURES = {
    "pilotnet": Architecture("followme.tasks.steering.models:PilotNet", {"dropout": 0.1}),
    "pooled": Architecture("followme.tasks.steering.models:PooledNet", {"dropout": 0.2}),
    "pixel_shuffle": Architecture(
        "followme.tasks.steering.models:PixelShuffleNet", {"dropout": 0.0, "widths": (16, 32, 48, 64)}
    ),
    "backbone": Architecture(
        "followme.tasks.steering.models:BackboneNet",
        {"backbone": "", "pretrained": True, "dropout": 0.0, "widths": (16, 32, 48, 64)},
    ),
}
ADDED_SETTINGS = {
    "replay": "auto",
    "held_out_sources": 1,
    "recovery.rms_gain": 0.0,
    "recovery.line_offset": False,
    "recording.unit": AUTO,
    "recording.positive": AUTO,
    "recording.centre": 0.0,
    "recording.full_lock": 0.0,
    "recording.column": "",
    "recording.frame_interval": 0.0,
    "recording.speed": 0.0,
    "output.unit": NORMALIZED,
    "output.positive": "right",
    "output.full_lock": 0.0,
}


def steering_config(architecture: str) -> ConfigDict:
    """Returns the default config for `architecture`, a key of `ARCHITECTURES`."""
    config = engine_config("steering")
    config.eval_batch_size = 64
    config.model = make_model_config(architecture, ARCHITECTURES)
    config.camera = ConfigDict({"size": geometry.SIMULATOR_FRAME_SIZE})  # (0, 0) is the size of the training frames
    config.vehicle = ConfigDict()
    config.update_from_flattened_dict(geometry.SIMULATOR_GEOMETRY)
    config.replay = "auto"  # "auto" replays with the simulator's geometry only its recordings; or "always", "never"
    config.held_out_sources = 1  # the number of leading sources that contribute validation and test segments
    config.recording = ConfigDict(  # each overrides what the readers infer, for all recordings
        {
            "unit": AUTO,  # of the recorded steering: a key of `units.UNITS`
            "positive": AUTO,  # the direction of positive steering: "right" or "left"
            "centre": 0.0,  # the recorded value for driving straight
            "full_lock": 0.0,  # the distance from `centre` that is a steering of 1, unless the unit is normalized
            "column": "",  # the heading or the tub key of the steering
            "frame_interval": 0.0,  # seconds between frames
            "speed": 0.0,  # a constant speed in metres per second
        }
    )
    config.output = ConfigDict(  # the unit of the labels, in which predictions are also reported
        {
            "unit": NORMALIZED,  # "auto" is that of the first recording
            "positive": "right",  # likewise
            "full_lock": 0.0,  # 0 is `recording.full_lock`, or else the largest magnitude in the training split
        }
    )
    config.input = ConfigDict(
        {
            "crop": (0, 0, 0, 0),  # pixels removed from the top, bottom, left and right
            "size": (160, 320),  # height and width to which the cropped frame is resized
            "trim": 0,  # columns removed from each side after warping, to hide the warp's border artefacts
            "grey": False,
            "range": (-1.0, 1.0),  # the values to which 0 and 255 are mapped
            "standardize": False,  # replaces `range`: log intensities, with mean 0 and variance 1 per image
        }
    )
    config.labels = ConfigDict(
        {
            "scale": 1.0,  # the network's output for a steering of 1; 0 gives the training labels a variance of 1
            "noise": 0.0,  # amplitude of the uniform noise added to the steering
            "smoothing": 0.0,  # standard deviation in seconds of a Gaussian filter over time
        }
    )
    config.sampling = ConfigDict(
        {
            "views": 1,  # views of the frame per example, each with its own camera and augmentation
            "side_cameras": 0.0,  # fraction of the views that come from a side camera
            "correction": 0.0,  # added to the left camera's steering and subtracted from the right camera's
            "balance_bins": 0,  # sample uniformly over this many steering bins; 0 samples uniformly over frames
        }
    )
    config.viewpoint = ConfigDict(  # standard deviations of a random perturbation of the camera's pose
        {
            "lateral": 0.0,  # metres
            "heading": 0.0,  # radians
            "pitch": 0.0,  # radians
        }
    )
    config.recovery = ConfigDict(
        {
            "lateral_gain": 0.0,  # corrective steering per metre of lateral offset from the driver's path
            "rms_gain": 0.0,  # added to `lateral_gain` per unit of the RMS steering around the frame
            "heading_gain": 0.0,  # corrective steering per radian of heading error
            "apart": False,  # predict the driver's steering, the offset, the heading and the RMS as separate outputs
            "line_offset": False,  # with `apart`, also predict how far right of the road's axis the driver keeps
        }
    )
    config.augment = ConfigDict(
        {
            "flip": False,
            "shift": 0.0,  # maximum horizontal shift as a fraction of the width; the label is unchanged
            "shear": 0.0,  # maximum horizontal shift of the middle row in pixels; the bottom row is fixed
            "shear_chance": 0.5,  # probability of applying the shear
            "shear_steering": 0.004775,  # steering added per pixel of shear
            "brightness": (1.0, 1.0),  # range of the brightness factor
            "brightness_chance": 0.5,  # probability of applying that factor
            "shadow": (1.0, 1.0),  # range of the brightness factor inside a large rectangle
            "dapple": 0.0,  # maximum fraction of the brightness removed by tree-like shadows
            "colour": 0.0,  # strength of the contrast, tint and saturation jitter
            "blur": 0.0,  # maximum standard deviation, in input pixels
            "noise": 0.0,  # maximum standard deviation, on the 0..255 scale
        }
    )
    # Weights of the squared errors of (steering, lateral offset, heading); see `Recovery.compute_loss`.
    config.loss = ConfigDict({"shared": (1.0, 1.0, 1.0), "between_views": (1.0, 1.0, 1.0)})
    config.average_flips = False  # average the predictions for a frame and its horizontal flip
    return sealed(config)


def get_output_unit(config: ConfigDict) -> SteeringUnit:
    """Returns the unit of `config.output`. It is the normalized one until the training data has determined it."""
    output = config.output
    positive = "right" if output.positive == AUTO else output.positive
    if output.unit in (AUTO, NORMALIZED):
        return SteeringUnit(NORMALIZED, positive)
    return SteeringUnit(output.unit, positive, config.recording.centre, output.full_lock)


def check_steering_config(config: ConfigDict) -> None:
    """Raises `UserError` for the first invalid setting in `config`."""
    require_architecture(config, ARCHITECTURES)
    require_fraction(config, "augment.shift", "augment.dapple", "augment.colour")
    _check_geometry(config)
    _check_recording_settings(config)
    require_probability(config, "sampling.side_cameras", "augment.shear_chance", "augment.brightness_chance")
    require_at_least(
        config, 0, "camera.left", "camera.right", "labels.scale", "labels.noise", "labels.smoothing", "input.trim"
    )
    require_at_least(config, 0, "sampling.balance_bins", "augment.shear", "augment.blur")
    require_at_least(config, 0, "augment.noise", *(f"viewpoint.{key}" for key in config.viewpoint))
    for key in ("loss.shared", "loss.between_views"):
        require_setting(config, key, len(config[key]) == 3 and min(config[key]) >= 0, "three weights of at least 0")
    require_setting(
        config,
        "loss.shared",
        config.loss.shared[0] > 0,
        "above 0 in its first element, the weight of the steering error",
    )
    require_at_least(config, 1, "sampling.views")
    for key in ("camera.size", "input.size"):
        is_inferred = key == "camera.size" and not any(config[key])
        require_setting(config, key, len(config[key]) == 2 and (min(config[key]) > 0 or is_inferred), "(height, width)")
    require_setting(
        config, "augment.blur", config.augment.blur <= min(config.input.size), "at most the input's shorter side"
    )
    value_range = config.input.range
    is_increasing = len(value_range) == 2 and value_range[0] < value_range[1]
    require_setting(config, "input.range", is_increasing, "(black, white), with black the lower")
    require_range(config, 0, "augment.brightness", "augment.shadow")

    crop = config.input.crop
    height, width = config.camera.size if any(config.camera.size) else (math.inf, math.inf)  # checked once it is known
    is_valid_crop = len(crop) == 4 and min(crop) >= 0 and sum(crop[:2]) < height and sum(crop[2:]) < width
    remainder = f", and leave some of {width}x{height} pixels" if any(config.camera.size) else ""
    require_setting(config, "input.crop", is_valid_crop, f"(top, bottom, left, right){remainder}")
    require_setting(
        config, "input.trim", 2 * config.input.trim < config.input.size[1], "less than half the input's width"
    )
    if is_user_name(config.model.architecture):
        return
    require_fraction(config, "model.dropout")
    if "widths" in config.model:
        require_layer_widths(config, "model.widths")
    if config.model.get("backbone"):
        from followme.nn.backbones.registry import parse_backbone_name  # loading a config must not import JAX

        parse_backbone_name(config.model.backbone)


def _check_geometry(config: ConfigDict) -> None:
    require_choice(config, "replay", ("auto", "always", "never"))
    if geometry.has_geometry(config):
        for key in geometry.REQUIRED_KEYS:
            require_setting(config, key, config[key] > 0, "above 0, unless the entire geometry is 0")
        require_setting(config, "vehicle.full_lock", config.vehicle.full_lock < 90, "between 0 and 90 degrees")
        require_setting(config, "camera.pitch", abs(config.camera.pitch) < 45, "between -45 and 45 degrees")
        return
    for key in config.viewpoint:
        expectation = "0 without a geometry in config.camera and config.vehicle"
        require_setting(config, f"viewpoint.{key}", not config.viewpoint[key], expectation)


def _check_recording_settings(config: ConfigDict) -> None:
    for section in ("recording", "output"):
        require_choice(config, f"{section}.unit", (AUTO, *UNITS))
        require_choice(config, f"{section}.positive", (AUTO, *DIRECTIONS))
        require_at_least(config, 0, f"{section}.full_lock")
    require_at_least(config, 0, "recording.frame_interval", "recording.speed")
    require_at_least(config, 1, "held_out_sources")
    is_centred = not config.recording.centre or config.recording.unit != NORMALIZED
    require_setting(config, "recording.centre", is_centred, "0 if config.recording.unit is 'normalized'")
