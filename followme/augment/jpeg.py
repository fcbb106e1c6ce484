"""Simulated JPEG compression, for use inside a compiled step."""

import io

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, Shaped
from PIL import Image

from followme.nn.ops import add_terms, optimization_barrier

_BLOCK_SIZE = 8
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32)


def compress_jpeg(images: Shaped[Array, "b h w 3"], quality: int) -> Float[Array, "b h w 3"]:
    """Returns `images` after JPEG encoding at `quality` and decoding.

    Matches libjpeg's defaults, with 4:2:0 chroma subsampling, but omits the rounding between stages.
    """
    luma_table, chroma_table = _get_quantisation_tables(quality)
    rgb = optimization_barrier(jnp.moveaxis(images, -1, 0)).astype(jnp.float32) - 128
    luma, *chroma = _convert_colour_space(_TO_YCBCR, rgb)
    ycbcr = jnp.concatenate([_quantise(luma[None], luma_table, 1), _quantise(jnp.stack(chroma), chroma_table, 2)])
    decoded = jnp.stack(_convert_colour_space(np.linalg.inv(_TO_YCBCR), ycbcr), -1)
    return jnp.clip(decoded + 128, 0, 255)


def _convert_colour_space(matrix: Float[np.ndarray, "3 3"], channels: Float[Array, "3 b h w"]) -> list[Array]:
    return [add_terms(weight * channel for weight, channel in zip(row, channels, strict=True)) for row in matrix]


def _quantise(
    channels: Float[Array, "c b h w"], table: Float[np.ndarray, "8 8"], subsampling: int
) -> Float[Array, "c b h w"]:
    """Subsamples `channels`, rounds their DCT coefficients to multiples of `table`, and inverts both transforms."""
    row_dct, row_idct = _make_dct_matrices(channels.shape[2], subsampling)
    column_dct, column_idct = _make_dct_matrices(channels.shape[3], subsampling)
    block_counts = len(row_dct) // _BLOCK_SIZE, len(column_dct) // _BLOCK_SIZE
    step_sizes = np.tile(table, block_counts).T[None, None]
    coefficients = _transform_and_transpose(row_dct, column_dct, channels)
    return _transform_and_transpose(column_idct, row_idct, jnp.round(coefficients / step_sizes) * step_sizes)


def _transform_and_transpose(
    row_matrix: np.ndarray, column_matrix: np.ndarray, channels: Float[Array, "c b h w"]
) -> Float[Array, "c b W H"]:
    """Applies one matrix along each spatial axis. The result stays transposed; the inverse call transposes it back."""
    transposed = jnp.einsum("cbhw,xw->cbhx", channels, column_matrix, precision="highest").swapaxes(2, 3)
    return jnp.einsum("cbxh,yh->cbxy", transposed, row_matrix, precision="highest")


def _make_dct_matrices(length: int, subsampling: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the matrices that map `length` pixels to the block DCT of the subsampled axis, and back."""
    subsampled_length = -(-length // subsampling)
    block_count = -(-subsampled_length // _BLOCK_SIZE)
    edge_padding = np.eye(length)[np.minimum(np.arange(block_count * _BLOCK_SIZE * subsampling), length - 1)]
    downsampling = edge_padding.reshape(-1, subsampling, length).mean(1)
    dct = np.kron(np.eye(block_count), scipy.fft.dct(np.eye(_BLOCK_SIZE), axis=0, norm="ortho"))
    coordinates = np.clip((np.arange(length) + 0.5) / subsampling - 0.5, 0, subsampled_length - 1)
    upsampling = np.maximum(1 - np.abs(coordinates[:, None] - np.arange(len(dct))), 0)
    return (dct @ downsampling).astype(np.float32), (upsampling @ dct.T).astype(np.float32)


def _get_quantisation_tables(quality: int) -> Float[np.ndarray, "2 8 8"]:
    """Returns libjpeg's luma and chroma tables for `quality`."""
    encoded = io.BytesIO()
    Image.new("RGB", (1, 1)).save(encoded, "JPEG", quality=quality)
    tables = Image.open(encoded).quantization  # type: ignore[attr-defined]
    return np.array([tables[0], tables[1]], np.float32).reshape(2, _BLOCK_SIZE, _BLOCK_SIZE)
