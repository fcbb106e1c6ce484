"""Process setup and machine information, shared by all benchmarks."""

import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

from followme.runtime import configure_process

SPAWN_CONTEXT = multiprocessing.get_context("spawn")
_REPORTED_PACKAGES = ("jax", "flax", "numba", "keras", "torch", "onnxruntime")


def set_up_process() -> None:
    """Applies followme's process settings to any implementation. Its allocator settings speed up the baselines too."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # doubles Keras's throughput; not the default on every CPU
    configure_process()


def create_process_pool(process_count: int) -> ProcessPoolExecutor:
    """Returns a pool that runs each job in a new process, `process_count` at a time."""
    return ProcessPoolExecutor(process_count, SPAWN_CONTEXT, set_up_process, max_tasks_per_child=1)


def restore_onednn_default() -> None:
    """Lets TensorFlow choose. Forcing oneDNN on a CPU such as Zen 3 can make inference 100 times slower."""
    del os.environ["TF_ENABLE_ONEDNN_OPTS"]


def make_environment(cache_directory: Path) -> dict[str, str]:
    """Returns the environment for a subprocess that keeps its caches in `cache_directory`."""
    return os.environ | {"FOLLOWME_CACHE": str(cache_directory), "NUMBA_CACHE_DIR": str(cache_directory / "numba")}


def describe_machine() -> dict[str, Any]:
    """Returns the CPU architecture, the core count, and the versions of Python and the frameworks."""
    installed = {package.name: package.version for package in metadata.distributions()}
    versions = {name: installed[name] for name in _REPORTED_PACKAGES if name in installed}
    core_count = os.process_cpu_count()
    return {"platform": platform.machine(), "cores": core_count, "python": platform.python_version(), **versions}
