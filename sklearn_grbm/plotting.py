"""Pictures of models and results. They need matplotlib: ``pip install 'sklearn_grbm[plot]'``.

Each function draws on ``ax``, or on a new figure, and returns what it drew.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._images import as_images

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

__all__ = ["plot_filters"]


def _axes(ax: Axes | None, **options: Any) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib. Install the `plot` extra: pip install 'sklearn_grbm[plot]'."
        ) from error
    return pyplot.figure(layout="constrained").add_subplot(**options)


def _show_grid(images: np.ndarray, low: float, high: float, ax: Axes | None) -> AxesImage:
    """Tile the images in reading order, in a grid of about the shape of the axes."""
    ax = _axes(ax)
    n_images, height, width = len(images), images.shape[1] + 1, images.shape[2] + 1
    box = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    ideal = math.sqrt(n_images * box.width / box.height * height / width)
    n_columns = min(
        range(1, n_images + 1),
        key=lambda count: abs(math.log(count / ideal)) + 0.3 * (n_images % count > 0),
    )
    grid = np.full((math.ceil(n_images / n_columns) * height - 1, n_columns * width - 1), np.nan)
    for index, image in enumerate(images):
        top, left = index // n_columns * height, index % n_columns * width
        grid[top : top + height - 1, left : left + width - 1] = image
    ax.set_axis_off()
    return ax.imshow(grid, "gray", vmin=low, vmax=high, interpolation="nearest", origin="upper")


def plot_filters(
    filters: ArrayLike, shape: tuple[int, int] | None = None, *, ax: Axes | None = None
) -> AxesImage:
    """Draw filters as a grid of images, each at full contrast and with zero as middle grey.

    Parameters
    ----------
    filters : array-like of shape (n_filters, height * width)
        One filter a row, such as an estimator's ``components_``.
    shape : (int, int) or None, default=None
        The height and width of a filter. None means that it is square.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. The grid takes about its proportions.

    Returns
    -------
    matplotlib.image.AxesImage
        The grid.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grbm.plotting import plot_filters
    >>> image = plot_filters(np.random.default_rng(0).normal(size=(12, 64)))
    >>> title = image.axes.set_title("Twelve filters")
    """
    images = as_images("filters", filters, shape)
    peaks = np.abs(images).max(axis=(1, 2), keepdims=True)
    return _show_grid(images / np.where(peaks > 0, peaks, 1), -1, 1, ax)
