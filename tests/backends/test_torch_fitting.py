"""The estimators on PyTorch devices, against the default back end."""

import pickle

import numpy as np
import pytest
from helpers import (
    BITS,
    as_estimator,
    assert_same_model,
    clustered,
    data_for,
    mixed_table,
    quick,
    random_binary,
    random_gaussian,
    with_holes,
)
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

torch = pytest.importorskip("torch")

from torch_devices import CUDA, NoHostArrays

from sklearn_grbm import BernoulliRBMInductive as Binary
from sklearn_grbm import GaussianBinaryRBM as Gaussian
from sklearn_grbm import MixedRBM, recipes
from sklearn_grbm._backends.torch import TorchBackend

pytestmark = pytest.mark.filterwarnings("ignore:The model fits", "ignore:log Z is in doubt")

CASES = [
    *((Gaussian, {"sampler": name}) for name in ("cd", "pcd", "pt", "collapsed", "exact")),
    (Gaussian, {"principle": "sm"}),
    (Gaussian, {"variance": "spherical", "momentum": 0.5, "centering": False}),
    (Gaussian, recipes.MELCHIOR_2017),
    *((Binary, {"sampler": name, "n_gibbs_steps": 2}) for name in ("cd", "pcd", "pt")),
    *((Binary, {"sampler": "exact", "n_components": size}) for size in (3, 10)),
    *((Binary, {"principle": name}) for name in ("pl", "rm", "gsm", "mpf")),
    (Binary, recipes.MARLIN_2010),
    (Gaussian, {"whiten": "learned", "n_components": 40}),  # It starts with no decorrelation.
    (Gaussian, {"whiten": "learned", "n_components": 1}),
    (Gaussian, {"whiten": "learned", "n_scales": 4}),
    (Gaussian, {"whiten": "zca", "n_scales": 4, "sampler": "pcd"}),
]


@pytest.fixture(params=["torch:cpu", CUDA])
def device(request):
    torch.set_num_threads(1)
    return request.param


@pytest.fixture
def as_on_a_gpu():
    """Hold CPU tensors to a GPU's rule: no NumPy operands."""
    with NoHostArrays():
        yield


def short(estimator, **params):
    """It names the sampler, as the automatic one depends on the device."""
    rbm = quick(estimator, 5, n_temperatures=3)
    if params.get("principle", "ml") in ("ml", "sml"):
        rbm.set_params(sampler="pcd" if estimator is Binary else "collapsed")
    return rbm.set_params(**params | {"batch_size": 10, "max_iter": 6})


def assert_close_models(first, second):
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        assert_allclose(getattr(first, name), getattr(second, name), atol=2e-3)


@pytest.mark.parametrize(("estimator", "params"), CASES)
def test_training_takes_the_same_path(estimator, params, device, as_on_a_gpu):
    """All back ends draw the same numbers, so a short run differs by rounding only."""
    X = data_for(estimator, 40)
    rbm, expected = (short(estimator, **params, device=name).fit(X) for name in (device, "cpu"))
    assert_close_models(rbm, expected)
    errors = [model.history_["reconstruction_error"] for model in (rbm, expected)]
    assert_allclose(*errors, atol=1e-3)


@pytest.mark.parametrize("kind", [Gaussian, MixedRBM])
def test_collapsed_chains_take_the_same_path(kind, device, as_on_a_gpu):
    X = data_for(Gaussian, 40) if kind is Gaussian else mixed_table(40)
    rbm, expected = (short(kind, sampler="collapsed", device=x).fit(X) for x in (device, "cpu"))
    assert_allclose(rbm.transform(X), expected.transform(X), atol=2e-3)


@pytest.mark.parametrize("estimator", [Gaussian, Binary])
def test_models_are_as_good(estimator, device):
    X = BITS if estimator is Binary else np.random.default_rng(0).laplace(size=(10_000, 4))
    train, test = np.split(X, [len(X) * 3 // 4])
    settings = {"max_iter": 100} if estimator is Binary else {"max_iter": 30, "init": "random"}
    settings["sampler"] = "pcd"
    # Rounding makes the back ends' chains diverge within two epochs. Two Gaussian fits then differ
    # by more than the bound below. For means over 32 seeds, the bound is three standard errors.
    seeds = range(1 if estimator is Binary else 32)

    def mean_score(**params):
        models = (quick(estimator, 12, random_state=seed, **settings, **params) for seed in seeds)
        return np.mean([rbm.fit(train).score(test) for rbm in models])

    ours, expected = mean_score(device=device), mean_score()
    untrained = mean_score(learning_rate=1e-6)
    assert abs(ours - expected) < 0.1 * (expected - untrained)


@pytest.mark.parametrize("model", [random_binary(14, 13, 0.5), random_gaussian(4, 13, 0.4)])
def test_every_method(model, device, as_on_a_gpu):
    rbm, expected = (
        as_estimator(model, device=name, partition="ais", ais_steps=40) for name in (device, "cpu")
    )
    X = expected.sample(6, random_state=0)
    for dtype in np.float32, np.float64:
        features = rbm.transform(X.astype(dtype))
        assert type(features) is np.ndarray and features.dtype == dtype
        assert_allclose(features, expected.transform(X.astype(dtype)), rtol=1e-6)
    estimate = rbm.log_partition()
    assert abs(estimate.value - rbm.log_partition("exact").value) < 4 * estimate.stderr < 0.4
    assert_allclose(rbm.gibbs(X), expected.gibbs(X))
    assert_allclose(rbm.denoise(X, 0.2), expected.denoise(X, 0.2), atol=0.03)
    gaps = np.where(np.eye(*X.shape), np.nan, X)
    assert_allclose(rbm.impute(gaps), expected.impute(gaps), atol=0.03)
    exact = as_estimator(model).sample(20_000, random_state=0)
    distance = (rbm.sample(500, random_state=0).mean(axis=0) - exact.mean(axis=0)) / exact.std(0)
    assert np.abs(distance).max() < 0.25


def test_modes_are_balanced(device):
    X, shares_of = clustered(Binary, [0.4, 0.3, 0.2, 0.1], n_columns=60)
    with NoHostArrays():
        rbm = quick(Binary, 14, max_iter=400, device=device).fit(X)
    assert_allclose(shares_of(rbm.sample(20_000, 0)), [0.4, 0.3, 0.2, 0.1], atol=0.05)


def test_early_stopping_and_restarts(estimator, device):
    rbm = quick(estimator, 3, device=device, early_stopping=True, n_init=2, batch_size=20)
    X = data_for(estimator, 60)
    rbm.fit(X)
    assert np.isfinite(rbm.history_["validation_score"][-1])
    assert_same_model(rbm, clone(rbm).set_params(n_jobs=2).fit(X))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_data_larger_than_the_device_is_streamed(form, device, monkeypatch):
    X, sizes, zeros = form(BITS[:1000]), [], TorchBackend.zeros
    monkeypatch.setattr(TorchBackend, "zeros", lambda *a: sizes.append(a[1]) or zeros(*a))
    resident = quick(Binary, 4, max_iter=2, device=device).fit(X)
    assert 1000 in sizes
    sizes.clear()
    monkeypatch.setattr(TorchBackend, "spare_capacity", lambda self: 1000)
    assert_same_model(clone(resident).fit(X), resident)
    assert 1000 not in sizes


@pytest.mark.parametrize("spare_capacity", [0, 10**6])
def test_only_checks_of_divergence_wait_for_the_device_inside_an_epoch(
    spare_capacity, device, monkeypatch
):
    steps, waits, step = [], set(), TorchBackend.optimizer_step
    monkeypatch.setattr(TorchBackend, "spare_capacity", lambda self: spare_capacity)
    monkeypatch.setattr(TorchBackend, "optimizer_step", lambda *a: steps.append(1) or step(*a))

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in (
                "cpu",
                "item",
                "__bool__",
                "__float__",
                "__int__",
                "__index__",
            ):
                waits.add(len(steps) / 2)  # An update has one for the weights and one for the rest.
            return function(*args, **kwargs or {})

    with Watch():
        quick(Binary, 10, batch_size=1, max_iter=2, device=device).fit(BITS[:300])
    assert waits <= {0, 256, 300, 512, 600} and 300 in waits


def test_training_resumes_on_either_device(estimator, device):
    X = data_for(estimator, 40)
    rbm = short(estimator, sampler="pcd", device=device).partial_fit(X)
    saved = pickle.dumps(rbm)
    assert b"torch" not in saved.replace(b"torch:cpu", b"")
    rbm.partial_fit(X)
    assert_same_model(pickle.loads(saved).partial_fit(X), rbm)
    on_cpu = pickle.loads(saved).set_params(device="cpu").partial_fit(X)
    if estimator is MixedRBM:
        assert_allclose(on_cpu.transform(X), rbm.transform(X), atol=2e-3)
    else:
        assert_close_models(on_cpu, rbm)


def test_divergence_is_an_error(device):
    rbm = quick(Gaussian, device=device, optimizer="sgd", learning_rate=1e3, sampler="cd")
    with pytest.raises(ValueError, match="diverged"):
        rbm.fit(data_for(Gaussian))


def test_rows_that_do_not_vary(device):
    with pytest.warns(UserWarning, match="constant"):
        rbm = quick(Gaussian, device=device, partition="ais", ais_steps=4).fit(np.ones((5, 3)))
    assert np.isfinite(rbm.score(np.ones((1, 3))))


def test_too_little_memory(estimator, device, monkeypatch):
    def refuse(*arguments):
        raise torch.cuda.OutOfMemoryError("Tried to allocate 9 GiB")

    X = data_for(estimator, 40)
    rbm = short(estimator, device=device, partition="ais").fit(X)
    before = pickle.loads(pickle.dumps(rbm))
    monkeypatch.setattr(TorchBackend, "upload", refuse)
    methods = [rbm.fit, rbm.partial_fit, rbm.score]  # A table's features are computed on the host.
    for method in methods if estimator is MixedRBM else [*methods, rbm.transform]:
        with pytest.raises(MemoryError, match=r"too little.*n_components.*9 GiB"):
            method(X)
    assert_same_model(rbm, before)


def test_early_stopping_sees_the_same_scores(device, as_on_a_gpu):
    params = {"sampler": "pcd", "early_stopping": True, "max_iter": 3, "batch_size": 10}
    rbm, expected = (
        quick(Binary, 24, device=name, **params).fit(BITS[:300]) for name in (device, "cpu")
    )
    scores = [model.history_["validation_score"] for model in (rbm, expected)]
    assert_allclose(*scores, atol=0.5)


@pytest.mark.parametrize("sampler", ["collapsed", "pt", "exact"])
def test_a_table_is_learned_and_read_alike(sampler, device, as_on_a_gpu):
    table = with_holes(mixed_table(40))
    params = {"sampler": sampler, "partition": "ais", "ais_steps": 5, "ais_chains": 8}
    rbm, expected = (short(MixedRBM, **params, device=x).fit(table) for x in (device, "cpu"))
    assert_allclose(rbm.transform(table), expected.transform(table), atol=2e-3)
    assert_allclose(rbm.score_samples(table), expected.score_samples(table), atol=0.02)
