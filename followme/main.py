"""The command line: flags and process set-up, then one command."""

import argparse
import gc
import importlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from followme.commands import CommandResult
from followme.config import resolve_config
from followme.errors import TrainingStopped, UserError, is_full_disk
from followme.experiment.tracebacks import has_user_frame
from followme.io.gcs import parse_path
from followme.runtime import configure_process
from followme.runtime.compilation_cache import configure_compilation_cache

_OVERRIDE_PREFIX = "--config."
_GC_THRESHOLD = 50_000  # allocations between collections; at the default, they take a tenth of the start-up time


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`.")


def _parse_local_path(text: str) -> Path:
    path = parse_path(text)
    if isinstance(path, Path):
        return path
    raise argparse.ArgumentTypeError("only --data, --workdir and --config.init_from may be on gs://")


def _parse_address(text: str) -> str:
    if not re.fullmatch(r".+:\d+", text):
        raise argparse.ArgumentTypeError("give it as HOST:PORT")
    return text


def _parse_host(text: str) -> str:
    if not text.strip():  # as from an unset shell variable; it would mean every interface
        raise argparse.ArgumentTypeError("give an address")
    return text


def _make_range_parser(minimum: float, maximum: float, number_type: type = float) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        if not minimum <= number_type(text) <= maximum:
            raise argparse.ArgumentTypeError(f"give a number from {minimum} to {maximum}")
        return number_type(text)

    return parse_number


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="followme", description="Train and use camera models. The default command is train.")
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str, *, is_multihost: bool = True) -> argparse.ArgumentParser:
        flags = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        flags.add_argument("--json", action="store_true", help="print the result as one JSON object")
        if not is_multihost:
            flags.set_defaults(distributed=False, coordinator=None, processes=None, process=None)
            return flags
        group = flags.add_argument_group("several hosts", "Run the same command on each.")
        group.add_argument("--distributed", action="store_true", help="ask the TPU pod, Slurm or MPI for the others")
        group.add_argument(
            "--coordinator", type=_parse_address, metavar="HOST:PORT", help="or name process 0's address,"
        )
        group.add_argument("--processes", type=int, metavar="N", help="how many processes there are,")
        group.add_argument("--process", type=int, metavar="I", help="and which this one is, from 0")
        return flags

    def add_data(flags: argparse.ArgumentParser, default: str | None) -> None:
        summary = "a directory, an archive, a driving log or `download`; repeat it to merge several"
        summary += f" (default: {default})" if default else ""
        flags.add_argument("--data", action="append", default=[], required=not default, help=summary)

    def add_model(flags: argparse.ArgumentParser, checkpoints: str = "best (the default), latest or a step") -> None:
        flags.add_argument("--workdir", type=parse_path, required=True, help="a run directory, such as pretrained/fcn")
        flags.add_argument("--checkpoint", default="best", help=checkpoints)

    def add_evaluation_data(flags: argparse.ArgumentParser) -> None:
        add_data(flags, default="what the run trained on")
        flags.add_argument("--split", choices=["test", "validation", "train", "all"], default="test")

    def add_config_and_data(flags: argparse.ArgumentParser) -> None:
        flags.add_argument("--config", required=True, help="a config file, or a built-in config's name, such as fcn")
        add_data(flags, default="the built-in synthetic set")
        flags.epilog = "Change any setting with --config.KEY=VALUE, as in --config.optimizer.name=adam."

    def add_server(flags: argparse.ArgumentParser) -> None:
        add_model(flags)
        flags.add_argument("--host", type=_parse_host, default="127.0.0.1", help="to listen on (default: 127.0.0.1)")
        flags.add_argument("--port", type=_make_range_parser(0, 65535, int), default=4567, help="(default: 4567)")

    flags = add_command("train", "Train a model, or resume its training.")
    add_config_and_data(flags)
    flags.add_argument("--workdir", type=parse_path, help="the run directory (default: runs/<config>-<hash>)")
    flags.add_argument("--overfit", type=int, metavar="N", help="only check that the model can overfit N examples")
    flags.add_argument("--profile", action="store_true", help="save a profiler trace of the first steps")

    flags = add_command("inspect", "Count the usable examples, and summarize them.")
    add_config_and_data(flags)
    flags.add_argument(
        "--out", type=_parse_local_path, help="a directory for data.html, which shows them and the model"
    )

    flags = add_command("sweep", "Train several variants with several seeds, and rank them.")
    add_config_and_data(flags)
    flags.add_argument("--workdir", type=parse_path, required=True, help="the directory for the run directories")
    flags.add_argument("--sweep", metavar="NAME", help="the variants from sweep_NAME() in the config file")
    repeated: dict[str, Any] = {"action": "append", "nargs": "+", "default": []}
    flags.add_argument("--point", metavar="KEY=VALUE", help="one variant; repeat it", **repeated)
    flags.add_argument("--grid", metavar=("KEY", "VALUE"), help="try each value with all the rest", **repeated)
    flags.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="SEED", help="(default: 0 1 2)")
    flags.add_argument("--workers", type=int, default=1, help="runs at once, each on its own accelerator or cores")

    flags = add_command("leaderboard", "Rank the runs under some directories.")
    flags.add_argument("directories", type=parse_path, nargs="+", metavar="DIR")
    add_data(flags, default="each run's stored results")
    flags.add_argument("--csv", action="store_true", help="print CSV, not Markdown")

    flags = add_command("report", "Write an HTML page about a run, or one that compares several runs.")
    flags.add_argument("directories", type=parse_path, nargs="*", metavar="DIR", help="runs, or directories of runs")
    flags.add_argument(
        "--workdir", type=parse_path, action="extend", nargs="+", default=[], metavar="DIR", help="the same as DIR"
    )
    flags.add_argument("--checkpoint", default="best", help="of one run: best (the default), latest or a step")
    add_evaluation_data(flags)
    flags.add_argument("--out", type=_parse_local_path, help="a directory for report.html (default: DIR, if only one)")

    flags = add_command("eval", "Evaluate a checkpoint, or all checkpoints of a run.")
    add_model(flags, "best (the default), latest, a step, or all for a table")
    add_evaluation_data(flags)
    flags.add_argument("--out", type=_parse_local_path, help="a directory for the predictions")
    flags.add_argument("--altered", action="store_true", help="also evaluate copies under harder conditions")

    flags = add_command("score", "Give saved Follow Me predictions their official score.")
    add_data(flags, default=None)
    flags.add_argument("--predictions", type=_parse_local_path, required=True, help="holds <scenario>/*_prediction.png")

    flags = add_command("predict", "Run a checkpoint on images and videos.")
    add_model(flags)
    flags.add_argument(
        "paths", type=_parse_local_path, nargs="+", metavar="PATH", help="image files, directories of them, and videos"
    )
    flags.add_argument(
        "--out", type=_parse_local_path, help="a directory for images of the predictions, or an .mp4 file"
    )
    flags.add_argument("--fps", type=_make_range_parser(0.01, 1000), help="of that video (default: the input's, or 15)")

    flags = add_command("export", "Write a checkpoint as an ONNX file that takes raw frames.", is_multihost=False)
    add_model(flags)
    flags.add_argument("--out", type=_parse_local_path, required=True, help="the .onnx file")
    flags.add_argument("--labels", action="store_true", help="segmentation: return uint8 class ids, in less memory")

    flags = add_command("pack", "Copy a run with only its best weights, to share it.", is_multihost=False)
    flags.add_argument("--workdir", type=parse_path, required=True, help="the run directory")
    flags.add_argument("--out", type=_parse_local_path, required=True, help="a new directory")
    flags.add_argument("--data", action="append", help="what to record as its data (default: its sources' names)")

    flags = add_command("drive", "Drive the car in Udacity's simulator.", is_multihost=False)
    add_server(flags)
    flags.add_argument("--speed", type=_make_range_parser(0, 200), default=9.0, help="in mph (default: 9)")
    flags.add_argument(
        "--steering_gain", type=_make_range_parser(0, 100), default=1.0, help="multiplies the model's steering"
    )
    flags.add_argument("--record", type=_parse_local_path, metavar="DIR", help="add the frames to this directory")

    add_server(add_command("follow", "Follow the hero in Udacity's drone simulator.", is_multihost=False))
    return parser


def parse_flags(argv: Sequence[str]) -> argparse.Namespace:
    """Returns the flags in `argv`, with each `--config.KEY=VALUE` in `overrides`."""
    arguments = iter(argv)
    other_arguments, overrides = [], {}
    for argument in arguments:
        if argument.startswith(_OVERRIDE_PREFIX):
            key, equals, value = argument.removeprefix(_OVERRIDE_PREFIX).partition("=")
            overrides[key] = value if equals else next(arguments, "")
        else:
            other_arguments.append(argument)
    if not other_arguments or (other_arguments[0].startswith("-") and other_arguments[0] not in ("-h", "--help")):
        other_arguments.insert(0, "train")
    flags = _build_parser().parse_args(other_arguments, argparse.Namespace(overrides=overrides))
    if overrides and "config" not in flags:
        flag = _OVERRIDE_PREFIX + next(iter(overrides))
        raise UserError(f"Only train, inspect and sweep take {flag}; leave it out of {flags.command}.")
    cluster = flags.coordinator, flags.processes, flags.process
    if cluster != (None, None, None) and (None in cluster or not 0 <= flags.process < flags.processes):
        raise UserError("Give --coordinator, --processes=N and --process together, with the last from 0 to N - 1.")
    return flags


def _run_command(flags: argparse.Namespace) -> CommandResult | None:
    """Returns the result of the command that `flags` names, or None on every process except process 0."""
    is_multihost = bool(flags.distributed or flags.coordinator)
    if not is_multihost and "config" in flags:  # reports a config error before the slow imports
        resolve_config(flags.config, flags.overrides, synthetic=not flags.data)
    configure_compilation_cache()
    configure_process(is_multihost=is_multihost)
    command = importlib.import_module(f"followme.commands.{flags.command}")
    if not is_multihost:
        return command.run_command(flags)
    from followme.engine import hosts  # imports JAX, which must wait for the process's set-up

    with hosts.initialize_distributed(flags.coordinator, flags.processes, flags.process):
        result = command.run_command(flags)
        return result if hosts.is_process_zero() else None


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line `argv`, by default that of this process, and returns the exit status."""
    try:
        flags = parse_flags(sys.argv[1:] if argv is None else argv)
        result = _run_command(flags)
        if result is None:
            return 0
        result.print(as_json=flags.json)
        sys.stdout.flush()
        return result.exit_status
    except BrokenPipeError:  # as in `followme predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # otherwise the flush at exit fails too
        return 141
    except (UserError, OSError) as error:
        if isinstance(error, OSError) and has_user_frame(error) and not is_full_disk(error):
            raise
        remedy = "; free some space, and run the same command again." if is_full_disk(error) else ""
        print(f"followme: {error}{remedy}", file=sys.stderr)
        return 2
    except TrainingStopped as stop:
        print(f"followme: {stop}", file=sys.stderr)
        return stop.exit_status
    except KeyboardInterrupt:
        print("followme: interrupted.", file=sys.stderr)
        return 130


def run_process() -> NoReturn:
    """Runs `main` and exits. It is the entry point of a process that does nothing else."""
    gc.set_threshold(_GC_THRESHOLD)
    exit_status = main()
    gc.freeze()  # the interpreter's last collection would spend a sixth of a short command on the libraries' objects
    sys.exit(exit_status)


if __name__ == "__main__":
    run_process()
