"""Score matching for Gaussian visibles."""

from ..._backends import Array
from ..model import FlatParameters
from .base import Principle


class ScoreMatching(Principle):
    """Minimise ``|grad log p(x)|**2 / 2 + laplacian log p(x)`` (Hyvarinen 2005).

    With P = P(h = 1 | v) and the residual r = b + W.P - v, the loss is the sum over visibles of
    ``(r**2 / 2 - 1 + W**2 . P(1 - P)) / sigma**2``.
    """

    def gradient(self, out: FlatParameters, random: Array) -> None:
        self._infer_hidden()
        model, visible, hidden = self.model, self.batch, self.hidden
        weights, n_rows = model.weights, len(visible)
        precision = self.backend.xp.exp(-2 * model.log_sigma)
        residual = hidden @ weights.T + model.visible_bias - visible
        spread = hidden * (1 - hidden)
        mean_spread, squares = spread.mean(0), weights * weights
        loss = precision * ((residual * residual).mean(0) / 2 - 1 + squares @ mean_spread)

        # Derivatives of the mean loss, by the quantity that each is named for.
        by_residual = residual * (precision / n_rows)
        by_logit = spread * (
            by_residual @ weights + (precision @ squares / n_rows) * (1 - 2 * hidden)
        )
        by_visible = by_logit @ weights.T - by_residual
        out.weights[...] = -(
            by_residual.T @ hidden
            + visible.T @ by_logit
            + weights * mean_spread * (2 * precision[:, None])
        )
        out.visible_bias[...] = -by_residual.sum(0)
        out.hidden_bias[...] = -by_logit.sum(0)
        out.log_sigma[...] = (by_visible * visible).sum(0) + 2 * loss
