"""The ONNX Runtime baseline, which only predicts. Its graph has a fixed input shape, the fastest case."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import onnxruntime
from ml_collections import ConfigDict

from benchmarks import followme_steps
from followme.inference.onnx_tracing import INPUT_NAME, trace_graph
from followme.io.threads import count_cores


def build_predictor(config: ConfigDict, image_shape: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
    """Returns the function from one uint8 image of `image_shape` to the prediction of `config`'s model."""
    model = followme_steps.build_predictor(config, image_shape)
    infer = partial(model.network.infer, jax.device_get(model.weights))
    graph = trace_graph(infer, image_shape, ["prediction"], has_user_code=False)
    options = onnxruntime.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 1)
    options.intra_op_num_threads = count_cores()
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda image: session.run(None, {INPUT_NAME: image[None]})[0][0]
