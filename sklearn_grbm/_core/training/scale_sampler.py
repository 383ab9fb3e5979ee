"""Training a scale mixture: each row gets a scale, and the RBM then learns from it at scale 1.

The gradient of the mixture's log-likelihood is the RBM's own, averaged over the scale's posterior.
So one draw from that posterior serves every sampler. Only the normal units are scaled.
"""

from ..._backends import Array
from ..device import DeviceRBM
from ..scales import MIN_SPREAD_WEIGHT, ScaleMixture

_WEIGHT_RATE = 0.02  # The weights are the posterior's running mean over about 50 batches.
_MIN_LOG_ODDS = -60  # Less likely scales are clipped, as exp is slow near underflow.


class ScaleSampler:
    """Draws the scales of states (n_rows, n_visible), and learns ``model.scale_weights`` by EM."""

    def __init__(self, model: DeviceRBM, scales: ScaleMixture, batch_fraction: float) -> None:
        self._model, self._backend = model, model.backend
        self._values = self._backend.from_numpy(scales.values[:, None])
        self._rate = self._backend.zeros(1) + _WEIGHT_RATE * batch_fraction

    def _posterior(self, states: Array) -> Array:
        """Return P(scale | row), of shape (n_scales, n_rows)."""
        model, backend, xp = self._model, self._backend, self._backend.xp
        n, bias = model.visible.n_normal, model.visible.bias
        normal, logits = states[:, :n] + 0, backend.zeros(len(states), model.n_hidden)
        field, fixed = normal @ model.weights[:n], model.hidden_bias
        if n < model.n_visible:
            fixed = states[:, n:] @ model.weights[n:] + fixed
        no_change = backend.zeros(len(states))
        gains = 1 / self._values + no_change
        log_joint = gains * (normal @ bias[:n] - gains * backend.row_dots(normal, normal) / 2)
        log_joint += xp.log(model.scale_weights[:, None]) - n * xp.log(self._values)
        for scale, gain in enumerate(gains):
            backend.temper(field, gain, fixed, model.hidden_bias, no_change, logits)
            log_joint[scale] += backend.softplus_sum(logits)
        odds = xp.exp(xp.maximum(log_joint - xp.amax(log_joint, 0), _MIN_LOG_ODDS))
        return odds / odds.sum(0)

    def rescale(self, states: Array, random: Array) -> Array:
        """Divide each state by a scale drawn from its posterior, and return that posterior."""
        posterior = self._posterior(states)
        # Reservoir sampling: each scale in turn replaces the smaller ones with this chance.
        replaces = posterior / posterior.cumsum(0)
        self._backend.draw_bits(replaces, replaces, random)
        scales = self._backend.xp.amax(replaces * self._values, 0)
        states[:, : self._model.visible.n_normal] /= scales[:, None]
        return posterior

    def learn(self, posterior: Array, row_weight: Array) -> None:
        """Move the scales' weights towards their mean posterior in a batch."""
        shares = (1 - MIN_SPREAD_WEIGHT) * (posterior @ row_weight)
        spread = MIN_SPREAD_WEIGHT / len(posterior)
        self._backend.lerp(self._model.scale_weights, shares + spread, self._rate)
