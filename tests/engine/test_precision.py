"""JAX's default for a float32 product is TF32 on GPUs and bfloat16 on TPUs, so every product must ask for float32."""

import re

import jax
import numpy as np
import pytest

from benchmarks.inputs import make_random_batch
from followme.data.sampler import Sampler
from followme.engine.train_step import make_train_steps, shard_parameters
from followme.engine.trainer import Trainer
from followme.nn import ops
from followme.tasks import create_task
from tests.helpers import make_config

CONFIGS = ["fcn", "fcn_3block", "steering", "signs"]


def find_products(function, *arguments):
    with ops.use_backend("gpu"):
        program = function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert products
    return products


def find_training_products(name, precision):
    config = make_config(name, batch_size=2, precision=precision)
    trainer, sampler = Trainer(create_task(config)), Sampler(make_random_batch(config))
    train_steps = make_train_steps(trainer.network, trainer.optimizer, sampler.gather, batch_size=2)
    parameters = shard_parameters({"index": np.arange(2)[None]}, steps_per_dispatch=2)
    return find_products(train_steps, trainer.abstract_state, sampler.frames, parameters)


@pytest.mark.parametrize("name", CONFIGS)
def test_training_in_float32_uses_float32_products(name):
    assert all("HIGHEST" in product for product in find_training_products(name, "float32"))


@pytest.mark.parametrize("name", CONFIGS)
def test_training_in_bfloat16_uses_the_default_precision_only_for_bfloat16_operands(name):
    products = find_training_products(name, "bfloat16")
    assert all(("HIGHEST" in product) != ("xbf16>" in product) for product in products)


@pytest.mark.parametrize("name", CONFIGS)
def test_inference_uses_float32_products(name):
    network = Trainer(create_task(make_config(name))).network
    images = np.zeros((2, *network.task.framing.shape), np.uint8)
    assert all("HIGHEST" in product for product in find_products(jax.jit(network.infer), network.shapes, images))


def test_inference_on_cpu_keeps_the_default_precision():
    network = Trainer(create_task(make_config("steering_pilotnet"))).network
    images = np.zeros((1, *network.task.framing.shape), np.uint8)
    program = jax.jit(network.infer).lower(network.shapes, images).as_text()
    assert "dot_general" in program and "HIGHEST" not in program
