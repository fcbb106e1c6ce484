"""The pretrained models. Their known outputs also guard the format of a packed run."""

import json
import re

import numpy as np
import pytest

import followme as api
from followme.data.images import read_image
from followme.runs.run import Run
from followme.tasks.signs.data.designs.signs import render_sign
from followme.tasks.steering.data.synthetic import Road
from tests.helpers import ROOT, TINY, get_reference_path, make_config, read_files, run_python, save_image
from tests.unity import connect_simulator, run_server_command

NAMES = ("fcn", "steering", "signs")


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    """Their names must work from any directory, and nothing may write into them."""
    monkeypatch.chdir(tmp_path)
    before = read_files(ROOT / "pretrained")
    yield
    assert read_files(ROOT / "pretrained") == before


def read_real_frame(index):
    """From the README's image."""
    return read_image(ROOT / "docs/predictions.jpg")[:256, 260 * index : 260 * index + 256]


@pytest.mark.parametrize("name", NAMES)
def test_a_pretrained_run_is_small_and_has_the_default_config(name):
    assert sum(map(len, read_files(ROOT / "pretrained" / name).values())) < 4e6
    stored = json.loads(Run.open(ROOT / "pretrained" / name).config.to_json())
    data_settings = {"held_out_sources": 2} if name == "steering" else {}  # one source for each track
    assert stored == json.loads(make_config(name, seed=stored["seed"], **data_settings).to_json())


def test_the_segmenter_finds_the_hero_near_and_far():
    model = api.load("pretrained/fcn")
    found = [model.describe(read_real_frame(index))["hero_pixels"] for index in range(5)]
    assert found == pytest.approx([1366, 0, 31, 135, 101], abs=3)


@pytest.mark.parametrize("name", NAMES)
def test_one_image_gives_the_batch_result_without_loading_the_cpu_kernels(followme, name, tmp_path):
    image = read_real_frame(0)[48:176] if name == "steering" else read_real_frame(0)
    paths = [save_image(image, tmp_path / file_name) for file_name in ("a.png", "b.png")]
    command = "predict", "--json", f"--workdir={ROOT / 'pretrained' / name}"
    script = "import sys; from followme.main import main; main(sys.argv[1:]); print('\\0', *sys.modules)"
    output, modules = run_python("-c", script, *command, paths[0]).split("\0")
    assert not {"numba", "scipy.ndimage"} & set(modules.split())
    key = {"fcn": "hero_pixels", "steering": "steering", "signs": "probability"}[name]
    expected = followme.json(*command, *paths)["predictions"][0][key]
    assert json.loads(output)["predictions"][0][key] == pytest.approx(expected, abs=1e-5)


def test_the_driver_steers_back_to_the_middle_through_the_server():
    road, camera = Road(0), api.load("pretrained/steering").task.camera
    with run_server_command("drive", "--workdir=pretrained/steering") as (port, stop), connect_simulator(port) as unity:
        unity.receive_command()
        steering = []
        for offset in (-1.0, 0.0, 1.0):
            unity.send_telemetry(road.render_frame(camera, road.start, offset))
            steering.append(unity.receive_command()[0])
        stop()
    assert steering == pytest.approx([0.3017, 0.1784, 0.0822], abs=2e-3)  # the road bends to the right


def test_the_classifier_recognizes_synthetic_signs(followme, tmp_path):
    names = "Stop", "Road work", "Speed limit (70km/h)"
    paths = [save_image(np.asarray(render_sign(name)), tmp_path / name.replace("/", "") / "a.png") for name in names]
    found = followme.json("predict", "--workdir=pretrained/signs", *paths)["predictions"]
    assert tuple(image["class"] for image in found) == names
    assert [image["probability"] for image in found] == pytest.approx([0.99984, 0.9999, 0.99981], abs=3e-5)


def test_the_classifier_is_accurate_on_real_signs(followme):
    sample = f"--data={get_reference_path('signs/gtsrb_sample.tar.gz')}"
    assert followme.json("eval", "--workdir=pretrained/signs", sample)["accuracy"] > 0.99


def test_init_from_accepts_a_pretrained_run(followme, official):
    small = (argument for argument in TINY if "widths" not in argument)
    flags = f"--data={official}", "--config.init_from=pretrained/fcn", "--config.num_steps=1"
    followme.text(*small, *flags)
    assert re.search(r"Starting from (\d+) of the \1 arrays", followme.log)
