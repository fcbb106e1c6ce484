import numpy as np
import pytest
from PIL import Image

from followme.data.videos import open_video_writer
from followme.inference.input_files import load_frames
from followme.tasks import create_task
from tests.helpers import make_config, save_image


def make_flat_image(value):
    return np.full((32, 32, 3), value, np.uint8)


def test_frames_and_errors_keep_the_order_of_the_paths(tmp_path):
    image_paths = [save_image(make_flat_image(index), tmp_path / f"{index}.png") for index in range(100)]
    corrupt_indices = 3, 40, 99
    for index in corrupt_indices:
        image_paths[index].write_bytes(b"corrupt")
    video_path = tmp_path / "clip.mp4"
    with open_video_writer(video_path, 15) as add_frame:
        for value in (150, 200, 250):
            add_frame(Image.fromarray(make_flat_image(value)))
    paths, errors = [*image_paths[:50], video_path, *image_paths[50:]], []

    frames, means = zip(*load_frames(paths, create_task(make_config("fcn")), np.mean, errors), strict=True)

    expected = [(path, None, index) for index, path in enumerate(image_paths) if index not in corrupt_indices]
    expected[48:48] = [(video_path, 0, 150), (video_path, 1, 200), (video_path, 2, 250)]
    assert [(frame.path, frame.frame_index) for frame in frames] == [row[:2] for row in expected]
    assert means == pytest.approx([row[2] for row in expected], abs=2)
    assert [error.split(" cannot ")[0] for error in errors] == [str(image_paths[index]) for index in corrupt_indices]
