"""The only module that writes environment variables."""

import os
from importlib.util import find_spec

# CUDA graphs save kernel launches. With +CONVOLUTION too, a step from the compilation cache failed in cuDNN.
_GPU_FLAGS = "--xla_gpu_enable_command_buffer=+CUDNN,+CUSTOM_CALL --xla_gpu_graph_min_graph_size=1"
# Each random draw is a loop of tiny operations, unless it is compiled as one kernel. `jit` has no option for that.
_CPU_FLAGS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=4000000"
# Only process 0 writes the compilation cache. On a cache hit it skips its autotuning shard, and the others block.
_MULTIHOST_FLAGS = "--xla_gpu_shard_autotuning=false"
_LIBRARY_DEFAULTS = {
    "EPATH_USE_TF": "0",  # otherwise Orbax's epath imports TensorFlow, which inference must not
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # selects the client that the tests cover
}


def configure_libraries() -> None:
    """Disables the libraries' telemetry and sets their defaults. Call it before importing onnxruntime or gcsfs.

    On import, ONNX Runtime stores a device id and queues an event for upload; gcsfs probes the cloud metadata server.
    """
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "GCSFS_NO_TELEMETRY": "1"}
    set_default_variables(_LIBRARY_DEFAULTS)


def configure_xla(*, is_cpu_only: bool, is_multihost: bool) -> None:
    """Prepends the platform's flags to `XLA_FLAGS`, so that the user's own take precedence."""
    has_gpu_plugin = bool(find_spec("jax_plugins")) and not find_spec("libtpu")
    for flags, is_needed in ((_CPU_FLAGS, is_cpu_only), (_GPU_FLAGS, has_gpu_plugin), (_MULTIHOST_FLAGS, is_multihost)):
        existing_flags = os.environ.get("XLA_FLAGS", "")
        if is_needed and flags not in existing_flags:
            os.environ["XLA_FLAGS"] = f"{flags} {existing_flags}".strip()


def restrict_devices(worker_index: int, worker_count: int) -> None:
    """Restricts this process to one accelerator, and to every `worker_count`th core. Call it before JAX starts."""
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(worker_count)))).split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = gpus[worker_index % len(gpus)]
    os.environ["TPU_VISIBLE_CHIPS"] = str(worker_index)
    os.environ |= {"TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1", "TPU_PROCESS_BOUNDS": "1,1,1"}
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[worker_index % len(cores) :: worker_count])


def set_default_variables(defaults: dict[str, str]) -> None:
    """Sets those of the environment variables in `defaults` that are unset."""
    os.environ |= {name: value for name, value in defaults.items() if name not in os.environ}
