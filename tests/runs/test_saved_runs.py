"""Run directories that earlier releases saved must keep opening. Add one for each new format; never remake them."""

import json

import pytest
from flax.traverse_util import unflatten_dict
from ml_collections import ConfigDict

from followme.config import flatten_settings
from followme.data.images import recompress_jpeg
from followme.engine.optimizer import Optimizer
from followme.engine.settings import RESUMABLE_SETTINGS, engine_config
from followme.engine.train_step import create_state
from followme.inference.predictor import open_model
from followme.runs.checkpoints import Checkpoints
from followme.runs.identity import get_identity_settings
from followme.runs.migrations import FORMAT_VERSION
from followme.runs.run import Run
from followme.tasks.steering.data.synthetic import Road
from tests.helpers import ROOT


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def saved_run(request):
    return ROOT / f"tests/runs/v{request.param}"


def test_a_saved_run_gives_its_recorded_score(followme, saved_run):
    recorded = json.loads((saved_run / "results.json").read_text())["final_score"]
    assert followme.json("eval", f"--workdir={saved_run}")["final_score"] == pytest.approx(recorded, abs=0.01)


def test_a_packed_steering_run_of_version_1_gives_its_known_steering():
    model, road = open_model(ROOT / "tests/runs/v1_steering"), Road(0)
    frames = [road.render_frame(model.task.camera, road.start, offset) for offset in (-1.0, 0.0, 1.0)]
    steering = model(recompress_jpeg(frame, quality=75) for frame in frames)
    assert steering.tolist() == pytest.approx([0.1342, -0.0113, -0.1288], abs=2e-3)


def test_the_training_state_of_a_saved_run_is_restored(saved_run):
    model = open_model(saved_run, "latest")
    abstract_state = create_state(model.weights, Optimizer(model.run.config), seed=0)
    state = Checkpoints(model.run.checkpoint_directory).restore_latest_state(abstract_state)
    assert state.step == state.optimizer[0].count == model.run.config.num_steps


def test_added_settings_do_not_change_the_identity_of_a_saved_run(saved_run):
    """Settings that were added since must not change the default directory's name, or training would restart."""
    stored = json.loads((saved_run / "run.json").read_text())["config"]
    today = dict(flatten_settings(engine_config("").to_dict())) | dict(flatten_settings(stored))
    assert (
        get_identity_settings(ConfigDict(unflatten_dict(today, sep="."))).keys()
        == dict(flatten_settings(stored)).keys() - RESUMABLE_SETTINGS
    )


@pytest.mark.parametrize(("stored", "opened"), [({}, 0), ({"l2": 0.5}, 0.5)])
def test_an_added_setting_gets_its_old_value_only_if_it_is_missing(tmp_path, stored, opened):
    record = json.loads((ROOT / "tests/runs/v1/run.json").read_text())
    record["config"]["optimizer"] |= stored
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert Run.open(tmp_path).config.optimizer.l2 == opened
