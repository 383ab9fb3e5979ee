"""The hyperparameters of one run of training, with nothing left on "auto"."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The estimators' docstrings describe the fields that share a parameter's name."""

    principle: str
    sampler: str | None
    n_gibbs_steps: int
    n_chains: int
    n_temperatures: int
    optimizer: str
    learning_rate: float
    momentum: float
    weight_decay: float
    coordinates: str
    averaging: bool
    batch_size: int
    shuffle: bool
    max_update_norm: float | None
    """In the data's coordinates, not as a share of the longest row."""

    smoothing: float = 0.0
    fractional_rows: bool = False
    """Whether rows are probabilities, from which each batch draws its bits."""

    visible_bias_rate: float = 1.0
    sigma_rate: float = 0.0
    shared_sigma: bool = False
