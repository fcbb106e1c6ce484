"""The camera model, the crop that the network receives, and the warp of that crop to another camera pose.

Lateral positions and headings are positive to the right, like the steering.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, UInt8
from ml_collections import ConfigDict

from followme.augment.transforms import rotate_2d, sample_bilinear, to_pixels
from followme.data.framing import Framing
from followme.tasks.steering.geometry import SIMULATOR_FRAME_SIZE

CENTRE, LEFT, RIGHT = range(3)  # camera indices

type Points = tuple[ArrayLike, ArrayLike]  # row and column coordinates in the uncropped frame; broadcastable


class Camera:
    """A pinhole camera over flat ground, from `config.camera`. Points above the horizon are at infinite depth."""

    def __init__(self, settings: ConfigDict) -> None:
        # Until the training data has determined the size, a placeholder lets the model be validated.
        self.size = tuple(settings.size) if any(settings.size) else SIMULATOR_FRAME_SIZE
        self.focal_length = settings.focal_length
        self.height = settings.height
        self.pitch = math.radians(settings.pitch)
        self.ahead = settings.ahead
        self.positions = np.array([0, -settings.left, settings.right], np.float32)  # lateral, by camera index

    def matches_aspect_ratio(self, frame: UInt8[np.ndarray, "_ _ 3"]) -> bool:
        """Returns whether the aspect ratio of `frame` is within 2% of the camera's."""
        return math.isclose(frame.shape[1] / frame.shape[0], self.size[1] / self.size[0], rel_tol=0.02)

    def compute_rays(self, points: Points, pitch_offset: ArrayLike = 0.0) -> tuple[Array, Array, Array]:
        """Returns the rays through `points` as (right, down, forward), with `forward` parallel to the ground.

        `pitch_offset`, in radians downward, is added to the camera's pitch.
        """
        down = jnp.asarray(points[0]) - self.size[0] / 2
        right = jnp.asarray(points[1]) - self.size[1] / 2
        return right, *rotate_2d(down, self.focal_length, self.pitch + pitch_offset)

    def warp_points(
        self, points: Points, lateral: ArrayLike, heading: ArrayLike, pitch_offset: ArrayLike = 0.0
    ) -> Points:
        """Maps `points` in the frame of a displaced camera to the matching points in this camera's frame.

        Args:
            points: Pixel coordinates in the displaced camera.
            lateral: Its offset to the right, in metres.
            heading: Its rotation to the right, in radians.
            pitch_offset: Its rotation downward, in radians.
        """
        right, down, forward = self.compute_rays(points, pitch_offset)
        right, forward = rotate_2d(right, forward, heading)
        parallax = lateral * jnp.maximum(down, 0) / self.height
        return self.project(right + parallax, down, forward)

    def compute_row_shift(self, row: float, column_offset: float, heading: float) -> float:
        """Returns, to first order, how many rows a rotation by `heading` moves a pixel `column_offset` off centre."""
        horizon_row = self.size[0] / 2 - self.focal_length * math.tan(self.pitch)
        return abs((row - horizon_row) * column_offset * heading / self.focal_length) if heading else 0.0

    def project(self, right: ArrayLike, down: ArrayLike, forward: ArrayLike) -> Points:
        """Returns the pixel coordinates of the 3D points (`right`, `down`, `forward`), relative to the camera."""
        down, depth = rotate_2d(down, forward, -self.pitch)
        scale = self.focal_length / jnp.maximum(depth, 1e-3)
        return self.size[0] / 2 + down * scale, self.size[1] / 2 + right * scale

    def compute_ground_coordinates(self) -> tuple[Float[np.ndarray, "below w"], Float[np.ndarray, "below w"]]:
        """Returns the (right, forward) position on the ground, in metres, of each pixel below the horizon."""
        rows, columns = np.indices(self.size, np.float32) + 0.5
        right, down, forward = map(np.asarray, self.compute_rays((rows, columns)))
        is_ground = down[:, 0] > 0
        right, down, forward = right[is_ground], down[is_ground], forward[is_ground]
        return right * self.height / down, forward * self.height / down


class View:
    """The cropped and resized region of a frame of `camera` that `settings` (`config.input`) selects.

    The network receives only a window of the view. The rest is a margin for the warp: `settings.trim` columns on each
    side, and the rows below the crop that a rotation by `max_heading` radians reads. Without it the warp repeats edge
    pixels, from which a network learns to read the rotation, although no real frame has them.

    Attributes:
        shape: The view's height, width and channel count.
        extent: Its height and width, in frame pixels.
        points: The centres of its pixels, in frame coordinates.
        input_window: The slices of its rows and columns that the network receives.
        input_framing: The region of the frame that this window covers, and its size.
    """

    def __init__(self, camera: Camera, settings: ConfigDict, max_heading: float = 0.0) -> None:
        self.camera = camera
        top, bottom, left, right = settings.crop
        row_count, column_count = settings.size
        self._origin = np.array([top, left])
        crop_extent = np.array(camera.size) - [top + bottom, left + right]
        self._pixel_size = crop_extent / settings.size  # height and width of a view pixel, in frame pixels
        corner = crop_extent[0] + top, crop_extent[1] / 2 - settings.trim * self._pixel_size[1]
        required_margin = math.ceil(camera.compute_row_shift(*corner, max_heading) / self._pixel_size[0])
        margin = min(required_margin, int(bottom / self._pixel_size[0]))  # the frame may end sooner
        self.framing = self._make_framing(slice(0, row_count + margin), slice(0, column_count), grey=settings.grey)
        self.shape = self.framing.shape
        self.extent = self._pixel_size * self.framing.size
        self.points = self._compute_pixel_centres(0)[:, None], self._compute_pixel_centres(1)[None]
        self.input_window = slice(0, row_count), slice(settings.trim, column_count - settings.trim)
        self.input_framing = self._make_framing(*self.input_window, grey=settings.grey)

    def sample(self, image: UInt8[Array, "h w c"], rows: ArrayLike | None, columns: ArrayLike) -> Float[Array, "c h w"]:
        """Samples the view `image` bilinearly at frame coordinates. If `rows` is None, only columns are resampled."""
        view_rows = None if rows is None else self._to_view_coordinates(rows, axis=0)
        return sample_bilinear(image, view_rows, self._to_view_coordinates(columns, axis=1))

    def warp(self, image: UInt8[Array, "h w c"], lateral: ArrayLike, heading: ArrayLike) -> UInt8[Array, "h w c"]:
        """Returns the view `image` as seen from a camera displaced by `lateral` metres and `heading` radians."""
        rows, columns = self.camera.warp_points(self.points, lateral, heading)
        return to_pixels(self.sample(image, rows, columns))

    def _make_framing(self, rows: slice, columns: slice, *, grey: bool) -> Framing:
        """Returns the framing of the view pixels in `rows` and `columns`."""
        corners = np.array([(rows.start, columns.start), (rows.stop, columns.stop)])
        fractions = np.round(self._origin + corners * self._pixel_size, 6) / self.camera.size  # keeps integers exact
        row_range, column_range = map(tuple, fractions.T.tolist())
        return Framing((rows.stop - rows.start, columns.stop - columns.start), grey, row_range, column_range)

    def _compute_pixel_centres(self, axis: int) -> Float[np.ndarray, " n"]:
        centres = self._origin[axis] + (np.arange(self.shape[axis]) + 0.5) * self._pixel_size[axis]
        return centres.astype(np.float32)

    def _to_view_coordinates(self, frame_coordinates: ArrayLike, axis: int) -> Array:
        return (jnp.asarray(frame_coordinates) - self._origin[axis]) / self._pixel_size[axis] - 0.5
