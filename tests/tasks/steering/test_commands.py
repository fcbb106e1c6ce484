"""Training, `eval` and `predict` for the steering task. The `driver` fixture is a run trained on synthetic roads."""

import csv
import shutil

import jax
import numpy as np
import pytest

from followme.inference.predictor import open_model
from tests.helpers import SMALL_DRIVER, read_files
from tests.recordings import get_image_names, get_steering, make_jpeg, write_recording


def test_the_report_shows_the_replay_and_the_saliency(driver):
    report = (driver / "report.html").read_text()
    for expected in ("<h2>Replay", "VisualBackProp", "recorded +"):
        assert expected in report


def test_eval_replays_the_test_road_and_its_altered_copies(followme, driver):
    metrics = followme.json("eval", f"--workdir={driver}", "--altered")
    assert metrics["synthetic"]
    assert metrics["mse"] < metrics["straight_mse"] / 4
    assert metrics["interventions"] <= 1 < 20 < metrics["straight_interventions"]
    assert metrics["side_views_back"] > 0.95
    assert metrics["real_correction"] == pytest.approx(metrics["warped_correction"], rel=0.2)

    altered = metrics["altered"]
    unchanged = [name for name in altered if altered[name]["mse"] == pytest.approx(metrics["mse"], rel=1e-4)]
    assert unchanged == []  # including "mirrored", because the learned line offset is not symmetric
    for name in ("mirrored", "twice the speed"):
        assert altered[name]["mse"] < metrics["straight_mse"] / 4
    assert altered["twice the speed"]["seconds"] == pytest.approx(metrics["seconds"] / 2, abs=0.1)


def test_predict_and_eval_return_the_same_steering(followme, driver, tmp_path):
    recording = write_recording(tmp_path / "laps", 5)
    followme.text("eval", f"--workdir={driver}", f"--data={recording}", f"--out={tmp_path}")
    with (tmp_path / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["steering"]) for row in rows] == [get_steering(index) for index in range(5)]

    image_paths = [row["image"] for row in rows]
    result = followme.json("predict", f"--workdir={driver}", *image_paths, f"--out={tmp_path}")
    expected = [float(row["predicted"]) for row in rows]
    assert [prediction["steering"] for prediction in result["predictions"]] == pytest.approx(expected, abs=1e-5)
    assert (tmp_path / get_image_names(0)[0].replace(".jpg", "_steering.png")).exists()

    (tmp_path / "predictions.csv").write_text("edited by the user")
    assert "overwritten" in followme.error("eval", f"--workdir={driver}", f"--data={recording}", f"--out={tmp_path}")


def test_the_test_split_does_not_affect_the_trained_weights(followme, tmp_path):
    first = write_recording(tmp_path / "first", 60)
    second = shutil.copytree(first, tmp_path / "second")
    for index in range(48, 60):
        (second / "IMG" / get_image_names(index)[0]).write_bytes(make_jpeg(100, seed=1000 + index))
    results = [
        followme.json(*SMALL_DRIVER, "--config.num_steps=8", f"--data={data}", f"--workdir={data}_run")
        for data in (first, second)
    ]
    assert [result["examples"] for result in results] == [12, 12]
    assert results[0]["mse"] != results[1]["mse"]
    weights = [open_model(tmp_path / f"{name}_run").weights for name in ("first", "second")]
    assert jax.tree.all(jax.tree.map(np.array_equal, *weights))
    assert followme.json("eval", f"--workdir={first}_run")["mse"] == results[0]["mse"]


@pytest.mark.parametrize("config_name", ["steering_pilotnet", "steering_pooled"])
def test_published_networks_overfit_three_frames(followme, tmp_path, monkeypatch, config_name):
    monkeypatch.chdir(write_recording(tmp_path, 40))
    contents_before = read_files(tmp_path)
    result = followme.json(f"--config={config_name}", "--data=.", "--overfit=3", "--config.num_steps=150")
    assert (result["examples"], result["collapsed"]) == (3, True)
    assert read_files(tmp_path) == contents_before
    # The three frames have the minimum, median and maximum steering.
    assert result["straight_mae"] == pytest.approx((0.3 + 0.1 + 0.3) / 3, abs=0.002)
