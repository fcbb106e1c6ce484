"""The operations from which layers are built, each with a plain `lax` implementation.

XLA runs some of the plain implementations many times slower than the hardware allows, so at trace time they are
replaced by the equivalent kernels in `runtime.cpu` or formulations in `nn.gpu`. Models are independent of that choice.
Modules that need Numba are imported on first use, so Numba is never loaded on an accelerator.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import reduce

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from followme.nn import gpu
from followme.runtime.cpu import winograd

type Padding = str | Sequence[tuple[int, int]]

_forced_backend: ContextVar[str | None] = ContextVar("forced_backend", default=None)
_MAX_UNROLLED_CLASSES = 4  # XLA recomputes an unrolled reduction for each class, which takes quadratic time
_WINOGRAD_MIN_CHANNELS = 96  # with fewer, the Winograd transforms cost more than they save


@contextmanager
def use_backend(backend: str) -> Iterator[None]:
    """Selects the implementations of `backend` ("cpu", "gpu" or "plain") for code traced inside the context."""
    token = _forced_backend.set(backend)
    try:
        yield
    finally:
        _forced_backend.reset(token)


def use_cpu_forms(enabled: bool) -> AbstractContextManager[None]:
    """Selects the CPU kernels if `enabled`, and otherwise the plain formulations."""
    return use_backend("cpu" if enabled else "plain")


def use_float32_products() -> AbstractContextManager[None]:
    """Selects float32 matrix products, whose default is TF32 on GPUs and bfloat16 on TPUs.

    On CPU the default is float32, and "highest" would compile a matrix-vector product to a scalar loop.
    """
    return jax.default_matmul_precision("default" if _get_backend() == "cpu" else "highest")


def _get_backend() -> str:
    return _forced_backend.get() or jax.default_backend()


def conv(
    x: Float[Array, "b h w in"],
    kernel: Float[Array, "k k in out"],
    bias: Float[Array, " out"] | None = None,
    *,
    stride: int = 1,
    padding: Padding = "SAME",
    relu: bool = False,
    tiled_winograd: bool = False,
) -> Float[Array, "b H W out"]:
    """Convolves `x` with `kernel` at `stride`, adds `bias`, and applies ReLU if `relu`.

    `padding` is "SAME" or "VALID", as in TensorFlow, or the non-negative pairs ((top, bottom), (left, right)).
    `tiled_winograd` allows a CPU kernel that is about twice as fast on wide 3x3 layers. It rounds differently, so it is
    off in the models whose published results must repeat bit for bit.
    """
    pads = _resolve_padding(x, kernel, stride, padding)
    if _get_backend() == "gpu":
        return add_bias(gpu.conv(x, kernel, stride, pads), bias, relu)
    if _get_backend() != "cpu":
        return add_bias(_lax_conv(x, kernel, stride, padding), bias, relu)
    from followme.runtime.cpu import convolution, winograd_tiles

    is_same_3x3 = (kernel.shape[:2], stride, pads) == ((3, 3), 1, ((1, 1), (1, 1)))
    if tiled_winograd and is_same_3x3 and winograd_tiles.is_suitable(kernel):
        return add_bias(winograd_tiles.conv(x, kernel), bias, relu)
    # At batch size 1, the kernel transform costs more than Winograd's method saves.
    min_channels = max(_WINOGRAD_MIN_CHANNELS, 4 * max(x.shape[1:3]))
    suits_winograd = min(kernel.shape[2:]) >= min_channels and len(x) > 1
    if suits_winograd and is_same_3x3 and x.dtype == jnp.float32:
        return add_bias(winograd.conv(x, kernel), bias, relu)
    bias = jnp.zeros(kernel.shape[-1]) if bias is None else bias
    return convolution.conv(x, kernel, bias, (stride, stride), pads, relu)


def depthwise_conv(
    x: Float[Array, "b h w c"],
    kernel: Float[Array, "k k 1 c"],
    bias: Float[Array, " c"] | None = None,
    *,
    stride: int = 1,
    padding: Padding = "SAME",
    relu: bool = False,
) -> Float[Array, "b H W c"]:
    """Convolves each channel of `x` with its own `kernel`. The other arguments are those of `conv`."""
    if _get_backend() != "cpu":
        return add_bias(_lax_conv(x, kernel, stride, padding, groups=x.shape[-1]), bias, relu)
    from followme.runtime.cpu import depthwise_convolution

    pads = _resolve_padding(x, kernel, stride, padding)
    return add_bias(depthwise_convolution.conv(x, kernel.squeeze(2), stride, pads), bias, relu)


def _resolve_padding(x: Array, kernel: Array, stride: int, padding: Padding) -> tuple[tuple[int, int], ...]:
    """Returns `padding` as the pairs ((top, bottom), (left, right))."""
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], (stride, stride), padding)
    return tuple((before, after) for before, after in padding)


def separable_conv(
    inputs: Sequence[Float[Array, "b _ _ _"]],
    depthwise: Float[Array, "3 3 in"],
    pointwise: Float[Array, "in out"],
    bias: Float[Array, " out"],
    *,
    stride: int = 1,
    upsampling: bool = False,
    relu: bool = False,
    output_affine: Float[Array, "2 out"] | None = None,
) -> Float[Array, "b H W out"]:
    """Applies a depthwise convolution with SAME padding, and then a pointwise convolution.

    Args:
        inputs: The feature maps to concatenate along the channel axis.
        depthwise: The depthwise kernel.
        pointwise: The pointwise kernel.
        bias: The bias of the pointwise convolution.
        stride: The stride of the depthwise convolution.
        upsampling: Whether to upsample `inputs[0]` by 2 before the concatenation.
        relu: Whether to apply ReLU after the bias.
        output_affine: A per-channel gain and offset, applied last.
    """
    if _get_backend() == "cpu":
        from followme.runtime.cpu import separable

        return separable.conv(inputs, depthwise, pointwise, bias, stride, upsampling, relu, output_affine)
    inputs = [upsample(inputs[0]), *inputs[1:]] if upsampling else inputs
    if _get_backend() == "gpu":
        y = gpu.separable_conv(inputs, depthwise, pointwise, stride)
    else:
        x = jnp.concatenate(inputs, axis=-1)
        y = _lax_conv(x, depthwise[:, :, None], stride, groups=len(pointwise)) @ pointwise
    y = add_bias(y, bias, relu)
    return y if output_affine is None else scale_and_shift(y, output_affine[0], output_affine[1], axis=3)


def add_bias(x: Float[Array, "... c"], bias: Float[Array, " c"] | None, relu: bool = False) -> Float[Array, "... c"]:
    """Adds `bias` to `x`, and applies ReLU if `relu`.

    A float32 bias is added in float32: its gradient is a sum over every pixel, which would lose terms in bfloat16.
    """
    x = x if bias is None else (x + bias).astype(x.dtype)
    return jax.nn.relu(x) if relu else x


def add_terms(terms: Iterable[Array]) -> Array:
    """Sums `terms` with elementwise additions, which XLA fuses with the producers of the terms."""
    return reduce(jnp.add, terms)


def upsample(x: Float[Array, "b h w c"]) -> Float[Array, "b 2*h 2*w c"]:
    """Upsamples `x` by 2 like TensorFlow 1's bilinear resize: even outputs copy, odd outputs average neighbours."""
    if _get_backend() in ("cpu", "gpu"):  # on CPU, the convolution below is a hundred times slower
        return gpu.upsample(x)
    for axis in (1, 2):  # jax2onnx mistranslates edge padding
        x = jnp.concatenate([x, lax.slice_in_dim(x, -1, None, axis=axis)], axis)
    triangle_filter = jnp.array([0.5, 1, 0.5], x.dtype)
    kernel = jnp.broadcast_to(jnp.outer(triangle_filter, triangle_filter)[..., None, None], (3, 3, 1, x.shape[-1]))
    return lax.conv_general_dilated(
        x, kernel, (1, 1), ((1, 0), (1, 0)), (2, 2), None, ("NHWC", "HWIO", "NHWC"), x.shape[-1]
    )


def optimization_barrier[Tree](values: Tree) -> Tree:
    """Returns `values`, materialised on CPU so that XLA does not recompute them for every pixel or kernel tap."""
    return lax.optimization_barrier(values) if _get_backend() == "cpu" else values


def compute_moments(x: Float[Array, "b h w c"], axis: int) -> Float[Array, "2 b n"]:
    """Returns the mean and mean square of each example in `x`, at each index of `axis`."""
    x = x.astype(jnp.float32)
    if _get_backend() != "cpu" or axis != 3:
        return jnp.stack([power.mean(tuple({1, 2, 3} - {axis})) for power in (x, jnp.square(x))])
    from followme.runtime.cpu import batch_norm

    return batch_norm.compute_sums_and_squares(x) / math.prod(x.shape[1:3])


def scale_and_shift(
    x: Float[Array, "b h w c"], gain: Float[Array, " n"], offset: Float[Array, " n"], axis: int
) -> Float[Array, "b h w c"]:
    """Returns `x * gain + offset`, with `gain` and `offset` indexed along `axis`."""
    if _get_backend() != "cpu" or axis != 3:
        gain, offset = (jnp.expand_dims(array, tuple({0, 1, 2, 3} - {axis})) for array in (gain, offset))
        return (x * gain + offset).astype(x.dtype)
    from followme.runtime.cpu import batch_norm

    return batch_norm.scale_and_shift(x.astype(jnp.float32), gain, offset).astype(x.dtype)


def log_softmax(logits: Float[Array, "b h w classes"]) -> Float[Array, "b classes h w"]:
    """Returns the log-probabilities of channels-last `logits`, channels-first."""
    if not _should_unroll_classes(logits):
        return jax.nn.log_softmax(jnp.moveaxis(logits, -1, 1), axis=1)
    class_maps = _subtract_max_logit(logits)
    log_normalizer = jnp.log(_reduce_classes(jnp.add, jnp.exp(class_maps)))
    return class_maps - optimization_barrier(log_normalizer)


def softmax(logits: Float[Array, "b h w classes"]) -> Float[Array, "b classes h w"]:
    """Returns the probabilities of channels-last `logits`, channels-first."""
    if not _should_unroll_classes(logits):
        return jax.nn.softmax(jnp.moveaxis(logits, -1, 1), axis=1)
    exponentials = optimization_barrier(jnp.exp(_subtract_max_logit(logits)))
    return exponentials / _reduce_classes(jnp.add, exponentials)


def _should_unroll_classes(logits: Float[Array, "b h w classes"]) -> bool:
    return _get_backend() == "cpu" and logits.shape[-1] <= _MAX_UNROLLED_CLASSES


def _subtract_max_logit(logits: Float[Array, "b h w classes"]) -> Float[Array, "b classes h w"]:
    class_maps = optimization_barrier(jnp.moveaxis(logits, -1, 1))
    return class_maps - lax.stop_gradient(_reduce_classes(jnp.maximum, class_maps))


def _reduce_classes(
    combine: Callable[[Array, Array], Array], class_maps: Float[Array, "b c h w"]
) -> Float[Array, "b 1 h w"]:
    """Reduces the class axis elementwise with `combine`, because XLA's reduction is slow on a short axis."""
    return reduce(combine, jnp.split(class_maps, class_maps.shape[1], 1))


def max_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b h//2 w//2 c"]:
    """Returns the maximum of each 2x2 window of `x`. Incomplete windows are dropped."""
    if _get_backend() != "cpu":
        return _split_into_windows(x, (2, 2)).max((2, 4))
    from followme.runtime.cpu import pooling

    return pooling.max_pool(x)


def max_pool_3x3(x: Float[Array, "b h w c"]) -> Float[Array, "b (h+1)//2 (w+1)//2 c"]:
    """Returns the maximum of each 3x3 window of `x`, at stride 2 with a padding of 1 on every side, as in ResNet."""
    if _get_backend() == "gpu":
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    if _get_backend() != "cpu":  # jax2onnx mistranslates `reduce_window`, `pad` and the padding of `nnx.max_pool`
        for axis in (1, 2):
            first, last = lax.slice_in_dim(x, 0, 1, axis=axis), lax.slice_in_dim(x, -1, None, axis=axis)
            x = jnp.concatenate([first, x, last], axis)
        return nnx.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding="VALID")
    from followme.runtime.cpu import pooling

    return pooling.max_pool_3x3(x)


def average_pool(x: Float[Array, "b h w c"], window: tuple[int, int]) -> Float[Array, "b H W c"]:
    """Returns the mean of each non-overlapping `window` of `x`. Incomplete windows are dropped."""
    if _get_backend() != "cpu":
        return _split_into_windows(x, window).mean((2, 4))
    from followme.runtime.cpu import convolution

    kernel = jnp.tile(jnp.eye(x.shape[-1]), (*window, 1, 1)) / math.prod(window)
    return convolution.conv(x, kernel, jnp.zeros(x.shape[-1]), window, ((0, 0), (0, 0)), relu=False)


def space_to_depth(x: Float[Array, "b h w c"]) -> Float[Array, "b h/2 w/2 4*c"]:
    """Moves each 2x2 block of `x` into the channel axis (pixel unshuffle)."""
    b, h, w, c = x.shape
    return x.reshape(b, h // 2, 2, w // 2, 2 * c).swapaxes(2, 3).reshape(b, h // 2, w // 2, 4 * c)


def depth_to_space(x: Float[Array, "b h w c"]) -> Float[Array, "b 2*h 2*w c/4"]:
    """Moves the channels of `x` into 2x2 blocks (pixel shuffle): the inverse of `space_to_depth`."""
    b, h, w, c = x.shape
    return x.reshape(b, h, w, 2, c // 2).swapaxes(2, 3).reshape(b, 2 * h, 2 * w, c // 4)


def _split_into_windows(x: Float[Array, "b h w c"], window: tuple[int, int]) -> Float[Array, "b H rows W columns c"]:
    """Splits `x` into non-overlapping windows. Incomplete windows are dropped, as in Keras."""
    (b, h, w, c), (rows, columns) = x.shape, window
    return x[:, : h - h % rows, : w - w % columns].reshape(b, h // rows, rows, w // columns, columns, c)


def _lax_conv(x: Array, kernel: Array, stride: int, padding: Padding = "SAME", groups: int = 1) -> Array:
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, ("NHWC", "HWIO", "NHWC"), groups)
