"""Maps from the user's rows (n_rows, n_features) to those that an RBM models."""

import numpy as np

from .rows import Matrix


class DataMap:
    """The identity, and the interface of the other maps.

    A row is first *cleaned* by the estimator's input rules, which leaves it in the user's units.
    ``forward`` then changes its coordinates. If that drops directions, the map itself models what
    is left in them, the *residual*, so that a score is still a density over all columns.
    """

    def check(self, X: Matrix) -> None:
        """Warn of values that the input rules would distort."""

    def check_scored(self, X: Matrix) -> None:
        """Warn of values that only the rules for scores would distort."""

    def clean(self, rows: np.ndarray) -> np.ndarray:
        """Apply the input rules for training and for features."""
        return rows

    def clean_for_score(self, rows: np.ndarray) -> np.ndarray:
        """Apply the input rules for scores, which need rows that the model could have drawn."""
        return self.clean(rows)

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """Return cleaned rows in the RBM's coordinates, of shape (n_rows, n_visible)."""
        return rows

    def backward(self, mapped: np.ndarray) -> np.ndarray:
        """Undo ``forward``, with a residual of zero."""
        return mapped

    def residual_energy(self, rows: np.ndarray, mapped: np.ndarray) -> np.ndarray | float:
        """Return the energy of each row's residual, given ``mapped = forward(rows)``."""
        return 0.0

    def draw_residual(self, n_rows: int, rng: np.random.Generator) -> np.ndarray | float:
        """Draw residuals, in the user's units."""
        return 0.0

    def log_volume(self) -> float:
        """Return what the map adds to log Z: the residual's log Z, less the log-Jacobian."""
        return 0.0
