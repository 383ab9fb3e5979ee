"""Converting the saved state of earlier releases. It turns plain data into plain data.

Formats 1 and 2 are those of releases 0.1.0 and 0.2.0. Their estimates of log Z are not kept.
"""

import sys
from typing import Any

import numpy as np

from .._columns.whitening import VARIANCE_FLOOR
from .._inference import particles

State = dict[str, Any]

_RBM_BEHAVIOUR = {"balance_modes": False, "ais_tol": "auto"}
FORMAT_1_BEHAVIOUR: dict[str, State] = {
    "GaussianBinaryRBM": _RBM_BEHAVIOUR | {"n_scales": 1},
    "BernoulliRBMInductive": _RBM_BEHAVIOUR | {"init": "normal"},
    "ICADensity": {"n_components": None},
    "Whitener": {"n_components": None},
}
"""By class name: for each parameter added since, the value under which a model acts as it did."""

# A saved ``LogPartition`` names the module that had the class.
sys.modules["sklearn_grbm._core.annealing"] = particles
sys.modules["sklearn_grbm._core.partition.annealing"] = particles


def _record(fields: str, values: Any) -> State:
    """Name the parts of one of format 1's tuples."""
    return {"_record": None, **dict(zip(fields.split(), values, strict=True))}


def _moments(n_rows: int, mean: np.ndarray, scatter: np.ndarray) -> State:
    """Take the square root of the scatter, without the directions that format 1 held empty."""
    root = np.sqrt(scatter if scatter.ndim == 1 else scatter.diagonal())
    if scatter.ndim == 2:
        divisors = np.where(root > 0, root, 1)
        variances, axes = np.linalg.eigh(scatter / divisors / divisors[:, None])
        lengths = np.sqrt(np.where(variances > VARIANCE_FLOOR, variances, 0))
        root = np.linalg.qr((axes * lengths).T * root, mode="r")
    return _record("n_rows mean root", (n_rows, mean, root))


def from_format_1(state: State, estimator_type: type) -> State:
    """Return the state in format 2, for any estimator of that release, fitted or not."""
    if "_has_switches" in state:  # A fitted GaussianBinaryRBM.
        state |= {"scales_": np.ones(1), "scale_weights_": np.ones(1)}
        state["_whiten_method"] = state.pop("_whitening")
        state["_moments"] = state["_moments"] and _moments(*state["_moments"])
        del state["_has_switches"], state["_discrete"]
    if "_published" in state:  # Either fitted RBM.
        training, anchor = dict(state["_state"]), state.pop("_anchor")
        n_rows = state.pop("_n_rows_seen")
        weights, bias, hidden_bias, log_sigma = training.pop("parameters")
        visible = {"bias": bias, "dispersion": log_sigma}
        training["rbm"] = {"visible": visible, "weights": weights, "hidden_bias": hidden_bias}
        renamed = {"n_optimized": "n_optimizer_updates", "activity": "hidden_mean"}
        state["_state"] = {
            "_record": "fit_state",
            "seed": state.pop("_seed"),
            "n_rows_seen": n_rows,
            "max_row_norm": state.pop("_longest_row"),
            "training": {renamed.get(name, name): value for name, value in training.items()},
            "summary": anchor
            and _record("visible_mean hidden_mean hidden_states n_rows", (*anchor, n_rows)),
            "checksum": "-".join(map(str, state.pop("_published"))),
            "max_useful_log_z": state.pop("_useful_below"),
            "n_gibbs_calls": state.pop("_memo").get("n_gibbs_calls", 0),
        }
    if "_frame" in state:
        fields = "mean scale columns matrix inverse matrix_log_det"
        state["_whitening"] = _record(fields, state.pop("_frame"))
    for cls in estimator_type.__mro__:  # A user's subclass needs its parent's parameters.
        state = FORMAT_1_BEHAVIOUR.get(cls.__name__, {}) | state
    return state


def _fields(record: Any) -> Any:
    """Drop format 2's names of records, at any depth."""
    if not isinstance(record, dict):
        return record
    return {name: _fields(value) for name, value in record.items() if name != "_record"}


def _rbm(old: State, flat: np.ndarray | None = None) -> State:
    """Convert a model or, given ``flat``, the one of its shape with those parameters."""
    units = old["visible"]
    scales = old.get("scales") or {"values": np.ones(1), "weights": np.ones(1)}
    parts = [old["weights"], units["bias"], old["hidden_bias"], units["dispersion"]]
    parts += [units.get("decorrelation"), scales["weights"]]
    for index, part in enumerate(parts):
        if flat is not None and len(flat) and part is not None:
            own, flat = np.split(flat, [part.size])
            parts[index] = own.reshape(part.shape).astype(float)
    weights, bias, hidden_bias, log_sigma, decorrelation, scale_weights = parts
    gaussian = {"kind": "gaussian", "bias": bias[: len(log_sigma)], "log_sigma": log_sigma}
    gaussian |= {"scales": scales["values"], "scale_weights": scale_weights}
    blocks = [gaussian | {"decorrelation": decorrelation}]
    if len(others := bias[len(log_sigma) :]):
        kind = {"kind": "softmax", "sizes": np.diff(units["edges"])} if "edges" in units else {}
        blocks = [*blocks[: len(log_sigma)], {"kind": "bits", "bias": others} | kind]
    return {"visible": {"blocks": blocks}, "weights": weights, "hidden_bias": hidden_bias}


def _schema(state: State) -> State:
    schema, numbers = _fields(state.pop("_schema")), _fields(state.pop("_table_map"))["numbers"]
    codecs = {at: {"kind": "categorical", "levels": each} for at, each in schema["levels"].items()}
    for position, codec in numbers.items():  # These fill only within their limits.
        limits = {} if np.isnan(codec["limits"]).any() else {"bounds": codec["limits"]}
        codecs[position] = {"kind": "continuous", "seen": np.array([-np.inf, np.inf])}
        codecs[position] |= codec | limits
    by_position = [codecs[position] for position in sorted(codecs)]
    counts = state.pop("_level_counts")
    return dict(kind="table", layout=schema["layout"], codecs=by_position, level_counts=counts)


def from_format_2(state: State) -> State:
    """Return the state in format 3."""
    names = [name for name in ("_state", "_whitening") if isinstance(state.get(name), dict)]
    # One without that key is a user's own.
    records = {name: state.pop(name) for name in names if "_record" in state[name]}
    if "_whitening" in records:
        records["_whitening"] = {"kind": "whitening", **_fields(records["_whitening"])}
    if "_state" in records:
        records["_state"] = fit = _fields(records["_state"])
        fit["columns"], training = records.pop("_whitening", None), fit["training"]
        average = training.get("average")
        training["average"] = None if average is None else _rbm(training["rbm"], average)
        training["rbm"], fit["whiten"] = _rbm(training["rbm"]), state.pop("_whiten_method", None)
        for name in "covariance", "decorrelation", "moments", "n_ones":
            fit |= {name: _fields(state.pop(f"_{name}"))} if f"_{name}" in state else {}
        used = {name: state[f"{name}_"] for name in ("sampler", "learning_rate")}
        state["plan_"] = {name: value for name, value in used.items() if value}
        if "_schema" in state:
            fit["columns"], fit["rbm"] = _schema(state), _rbm(state.pop("_rbm"))
            fit["whiten"] = "standardize" if fit["covariance"] is None else "learned"
        for name in "_has_two_valued_columns", "_discrete_columns":
            state.pop(name, None)
    return state | {"_fitted": records}


def from_earlier_imputer(state: State) -> State:
    """Complete the state of an ``RBMImputer``. One of format 2 keeps all its columns."""
    added: State = {"missing_values": np.nan, "add_indicator": False, "keep_empty_features": True}
    if "estimator_" in state:
        added |= {"indicator_": None, "_seed": state["estimator_"]._state.seed, "_n_draws": 0}
    return added | state
