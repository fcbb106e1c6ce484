import os

import pytest

from followme.runtime import environment
from tests.helpers import run_python

USER_FLAG = "--xla_gpu_enable_command_buffer="


def configure_flags(monkeypatch, installed_packages):
    monkeypatch.setenv("XLA_FLAGS", USER_FLAG)
    monkeypatch.setattr(environment, "find_spec", lambda name: name in installed_packages)
    environment.configure_xla(is_cpu_only=False, is_multihost=False)
    environment.configure_xla(
        is_cpu_only=False, is_multihost=False
    )  # as a sweep's worker does, with the inherited flags
    return os.environ["XLA_FLAGS"].split()


def test_cuda_graph_flags_are_added_once_and_before_the_users(monkeypatch):
    flags = configure_flags(monkeypatch, {"jax_plugins"})
    assert sum("+CUSTOM_CALL" in flag for flag in flags) == 1
    assert not any("CONVOLUTION" in flag for flag in flags)
    assert flags[-1] == USER_FLAG


def test_xla_accepts_the_cuda_graph_flags(monkeypatch):
    configure_flags(monkeypatch, {"jax_plugins"})
    assert run_python("-c", "import jax; print(jax.numpy.ones(2).sum())").strip() == "2.0"


@pytest.mark.parametrize("installed_packages", [set(), {"libtpu", "jax_plugins"}])
def test_other_platforms_get_no_gpu_flags(monkeypatch, installed_packages):
    assert configure_flags(monkeypatch, installed_packages) == [USER_FLAG]


IMPORT_EVERY_MODULE = """
import importlib, os, pkgutil
import flax.nnx, jax, numba, orbax.checkpoint, tensorflow, tensorflow_datasets  # their own effects are not ours
environment, config = dict(os.environ), dict(jax.config.values)
import followme
names = [module.name for module in pkgutil.walk_packages(followme.__path__, "followme.")]
for name in names:
    importlib.import_module(name)
    assert dict(os.environ) == environment, name
    assert jax.config.values.items() >= config.items(), name
print(len(names))
"""


def test_importing_any_module_changes_neither_the_environment_nor_the_jax_config(monkeypatch):
    for name in ("XLA_FLAGS", "EPATH_USE_TF", "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "JAX_COMPILATION_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    assert int(run_python("-c", IMPORT_EVERY_MODULE)) > 100
