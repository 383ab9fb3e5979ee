"""Block Gibbs sampling: all visible units, then all hidden units."""

from ..._backends import Array
from .base import Phase, Sampler


class PersistentChains(Sampler):
    """PCD-k (Tieleman 2008): chains that run on through training."""

    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        self._run(phase, random)
        self.backend.draw_bits(phase.hidden, self.hidden, random)

    def _run(self, phase: Phase, random: Array) -> None:
        """Take k steps from ``hidden``, and end on hidden probabilities, which have less noise."""
        for step in range(self.n_steps):
            if step:
                self.backend.draw_bits(phase.hidden, self.hidden, random)
            self.model.visible_given_states(self.hidden, phase.visible)
            self.model.visible.draw(phase.visible, random)
            self.model.hidden_given_states(phase.visible, phase.hidden)


class ContrastiveDivergence(PersistentChains):
    """CD-k (Eq. 10 of Melchior et al.): the same chains, restarted at each batch."""

    persistent = False

    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        self.backend.draw_bits(data_hidden, self.hidden, random)
        self._run(phase, random)
