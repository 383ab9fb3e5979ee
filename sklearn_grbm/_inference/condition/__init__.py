"""A model's answers for rows that it is given in part, or with noise.

The evidence turns the model into another RBM, over the hidden units and the *free* cells. Small
models are enumerated, and larger ones run Markov chains on that RBM. Chains do not cross between
far modes, so their starts decide the modes' weights. They start at the model's particles,
resampled by how likely each makes the row's evidence.
"""

import numpy as np

from ..._columns.schema import Schema
from ..._data.rows import Matrix
from .batched import BatchedPosterior
from .posterior import FittedModel, Posterior
from .row_by_row import RowPosterior


def condition(model: FittedModel, rows: Matrix, noise: np.ndarray | None = None) -> Posterior:
    """Give the model rows with NaN in their missing cells, and each column's level of noise.

    The rows of an array, such as images, are wide and of one kind, so many share each product. Each
    row of a table has a small problem of its own.
    """
    executor = RowPosterior if isinstance(model.columns, Schema) else BatchedPosterior
    return executor(model, rows, np.zeros(rows.shape[1]) if noise is None else noise)
