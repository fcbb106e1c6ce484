"""Benchmarks followme against Keras, PyTorch and ONNX Runtime: `make bench`. Prints ratios, and writes JSON.

The implementations are timed alternately, each in its own process. Keep the machine otherwise idle.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks import (
    commands,
    file_inference,
    from_files,
    input_pipeline,
    round_trip,
    single_frame,
    time_to_score,
    train_step,
)
from benchmarks.harness import describe_machine
from benchmarks.implementations import BASELINES, BATCH_SIZES, INFERENCE_ONLY_BASELINES

_PARTS = ("step", "unet", "frame", "predict", "files", "pipeline", "score", "round_trip", "commands")
_TASKS = ("fcn", "steering", "signs")


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", default=_PARTS, choices=_PARTS)
    parser.add_argument("--configs", nargs="+", default=list(BATCH_SIZES), choices=BATCH_SIZES)
    parser.add_argument("--peers", nargs="*", default=BASELINES, choices=BASELINES, help="the baselines")
    for task in _TASKS:
        parser.add_argument(f"--{task}_data", metavar="DIR", help="the dataset for the parts that read data")
    parser.add_argument("--seconds", type=float, default=5, help="the duration of each measurement")
    parser.add_argument("--frames", type=int, default=20_000, help="round trips for each published network")
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10], help="dataset multiples for `commands`")
    parser.add_argument("--out", type=Path, default=Path("runs/bench.json"))
    return parser.parse_args()


def _run_part(part: str, flags: argparse.Namespace) -> dict[str, Any]:
    """Returns the results of `part`. A part that reads data skips each task without a `--TASK_data` flag."""
    sources = {task: source for task in _TASKS if (source := getattr(flags, f"{task}_data"))}
    config_sources = {name: sources[task] for name in flags.configs if (task := name.split("_")[0]) in sources}
    baselines, seconds = [name for name in flags.peers if name not in INFERENCE_ONLY_BASELINES], flags.seconds
    match part:
        case "step":
            return {name: train_step.run_benchmark(name, baselines, seconds) for name in flags.configs}
        case "unet":
            return train_step.run_benchmark("unet", [name for name in baselines if name.startswith("torch")], seconds)
        case "frame":
            return {name: single_frame.run_benchmark(name, flags.peers, seconds) for name in flags.configs}
        case "predict":
            return {
                name: file_inference.run_benchmark(name, flags.peers, seconds, source)
                for name, source in config_sources.items()
            }
        case "files":
            return {
                name: from_files.run_benchmark(name, baselines, seconds, source)
                for name, source in config_sources.items()
            }
        case "pipeline":
            return {task: input_pipeline.run_benchmark(task, source, seconds) for task, source in sources.items()}
        case "score":
            return {
                task: time_to_score.run_benchmark(task, sources[task], seconds)
                for task in time_to_score.PRESETS
                if task in sources
            }
        case "round_trip":
            return round_trip.run_benchmark(flags.frames)
        case "commands":
            return {
                f"{task} x{copy_count}": commands.run_benchmark(task, source, copy_count)
                for copy_count in flags.copies
                for task, source in sources.items()
            }
    raise ValueError(f"part={part!r} is not one of {_PARTS}")


def main() -> None:
    flags = _parse_flags()
    results: dict[str, Any] = {"machine": describe_machine(), "seconds": flags.seconds}
    for part in flags.parts:
        results[part] = _run_part(part, flags)
        flags.out.parent.mkdir(parents=True, exist_ok=True)
        flags.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
