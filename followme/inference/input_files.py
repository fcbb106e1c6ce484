"""Lists and reads the images and videos that `predict` is given, and names their outputs."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from followme.data.images import filter_images, read_image
from followme.data.skipped import list_skipped_files
from followme.engine.task import Task
from followme.errors import UnusableFileError, UserError
from followme.inference.predictor import RgbImage
from followme.io.listing import Listing, list_files, normalize_path, select_files
from followme.io.threads import map_in_threads

_VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm"})
_DEFAULT_FRAME_RATE = 15.0
_CHUNK_BYTES, _MAX_CHUNK_SIZE = 2**17, 8  # of the image files that one thread decodes at a time


class Frame(NamedTuple):
    """An image file, or one frame of a video."""

    path: Path
    frame_index: int | None  # in a video
    image: RgbImage
    duration: float | None = None  # in seconds, in a video


def is_video(path: Path) -> bool:
    """Returns whether `path` has the suffix of a video and is not a directory."""
    return path.suffix.lower() in _VIDEO_SUFFIXES and not path.is_dir()


def find_input_files(input_paths: Sequence[Path], output_path: Path | None) -> tuple[list[Path], list[str]]:
    """Returns the images and videos that `input_paths` name, and a message for each other file in its directories.

    Earlier outputs under `output_path` are not inputs.
    """
    unique_paths: dict[Path, Path] = {}
    all_files: Listing = {}
    for path in input_paths:
        if not path.exists():
            raise UserError(f"{path} does not exist; give image files, directories of them or videos.")
        if output_path and output_path.resolve() == path.resolve():
            role = "the directory of the images" if path.is_dir() else "an input"
            suggestion = output_path.parent / f"predicted_{output_path.name}"
            raise UserError(f"--out={output_path} is {role}; give another, such as {suggestion}.")
        file_paths = [path]
        if path.is_dir():
            files = _list_directory(path, output_path)
            all_files |= {normalize_path(directory): names for directory, names in files.items()}
            file_paths = [directory / name for directory, names in filter_images(files).items() for name in names]
            file_paths.sort(key=_get_natural_sort_key)
        if not file_paths:
            raise UserError(f"{path} holds no images; give a directory of JPEG, PNG or similar files, or name a video.")
        for file_path in file_paths:
            unique_paths.setdefault(normalize_path(file_path), file_path)
    video_paths = select_files(all_files, _VIDEO_SUFFIXES)
    reasons = {path: f"{path} is a video in a directory; pass its own path to read it." for path in video_paths}
    skipped = list_skipped_files(all_files, unique_paths, reasons, ignored_suffixes=(".csv", ".tsv"))
    return list(unique_paths.values()), skipped


def load_frames(
    paths: Sequence[Path], task: Task, prepare: Callable[[RgbImage], np.ndarray], errors: list[str]
) -> Iterator[tuple[Frame, np.ndarray]]:
    """Yields each frame of `paths` in order, with the result of `prepare` for it. Both are computed in threads.

    The message about each file that `task` cannot use is added to `errors`.
    """

    def prepare_frame(frame: Frame) -> tuple[Frame, np.ndarray]:
        return frame, prepare(frame.image)

    def load_image(path: Path) -> tuple[list[tuple[Frame, np.ndarray]], list[str]]:
        image_errors: list[str] = []
        return list(map(prepare_frame, _read_frames(path, task, image_errors))), image_errors

    for are_videos, group in groupby(paths, is_video):
        group_paths = list(group)
        if are_videos:
            frames = chain.from_iterable(_read_frames(path, task, errors) for path in group_paths)
            yield from map_in_threads(prepare_frame, frames)
            continue
        for prepared_frames, image_errors in map_in_threads(load_image, group_paths, _choose_chunk_size(group_paths)):
            errors += image_errors
            yield from prepared_frames


def _choose_chunk_size(image_paths: Sequence[Path]) -> int:
    """Returns 1 if any of `image_paths` is large, which bounds the memory of the decoded images."""
    max_bytes = 1
    for path in image_paths:
        with suppress(OSError):  # `_read_frames` reports it
            max_bytes = max(max_bytes, path.stat().st_size)
    return min(max(_CHUNK_BYTES // max_bytes, 1), _MAX_CHUNK_SIZE)


def _read_frames(path: Path, task: Task, errors: list[str]) -> Iterator[Frame]:
    """Yields the frames of the image or video `path`, until one that `task` cannot use, which is added to `errors`."""
    try:
        if is_video(path):
            from followme.data import videos  # FFmpeg is slow to load

            timed_frames = enumerate(videos.read_timed_frames(path))
            frames: Iterable[Frame] = (Frame(path, index, *frame) for index, frame in timed_frames)
        else:
            frames = [Frame(path, None, read_image(path))]
        for frame in frames:
            task.check_image(frame.image, path)
            yield frame
    except UnusableFileError as error:
        errors.append(str(error))


def choose_frame_rate(path: Path) -> float:
    """Returns the frame rate of `path` if it is a video that has one, and otherwise the default."""
    from followme.data import videos

    if is_video(path):
        with suppress(UnusableFileError):  # `_read_frames` reports it
            return videos.read_frame_rate(path) or _DEFAULT_FRAME_RATE
    return _DEFAULT_FRAME_RATE


def choose_output_stems(paths: Sequence[Path], output_directory: Path) -> dict[Path, Path]:
    """Returns a distinct stem for each of `paths`, in a mirror of their directories under `output_directory`."""
    absolute_paths = {path: normalize_path(path) for path in paths}
    root = os.path.commonpath([path.parent for path in absolute_paths.values()])
    targets = {path: output_directory / absolute_paths[path].relative_to(root) for path in paths}
    stem_counts = Counter(target.with_suffix("") for target in targets.values())
    return {
        path: target.with_suffix("") if stem_counts[target.with_suffix("")] == 1 else target
        for path, target in targets.items()
    }


def _list_directory(root: Path, output_path: Path | None) -> Listing:
    """Lists the files under `root`, except those under `output_path`."""
    files = list_files(root)
    if output_path is None or not output_path.resolve().is_relative_to(root.resolve()):
        return files
    resolved_output = output_path.resolve()
    return {
        directory: [name for name in names if not (directory / name).resolve().is_relative_to(resolved_output)]
        for directory, names in files.items()
    }


def _get_natural_sort_key(path: Path) -> list[str | int]:
    """Sorts frame 2 before frame 10."""
    parts = re.split(r"(\d+)", str(path).lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
