"""``plan_``: what each "auto" chose."""

import numpy as np
import pytest
from helpers import BITS, LAPLACE, assert_same_model, clustered, data_for, mixed_table, with_holes
from sklearn.base import clone

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, MixedRBM
from sklearn_grbm._training import fit, plan

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("short_runs"),
]

CASES = {
    "random": (GaussianBinaryRBM(20), data_for(GaussianBinaryRBM)),
    "ica": (GaussianBinaryRBM(18), LAPLACE[:1000, :2] @ np.tri(2)),
    "ica on white rows": (GaussianBinaryRBM(10), np.random.default_rng(0).random((300, 3))),
    "indicators": (GaussianBinaryRBM(10), data_for(MixedRBM)),
    "kmeans": (GaussianBinaryRBM(4), clustered(GaussianBinaryRBM, [0.6, 0.4], 100, 8)[0]),
    "kmeans on bits": (BernoulliRBMInductive(12), clustered(BernoulliRBMInductive, [0.6, 0.4])[0]),
    "sparse": (BernoulliRBMInductive(50, batch_size=10, max_iter=12), BITS[:900]),
    "normal": (BernoulliRBMInductive(5, principle="pl"), BITS[:200]),
    "table": (MixedRBM(18), with_holes(mixed_table(200))),
}


@pytest.mark.parametrize("case", CASES)
def test_naming_chosen_values_gives_the_same_model(case):
    template, X = CASES[case]
    rbm = clone(template).set_params(random_state=0).fit(X)
    assert rbm.plan_.get("init", "table") == case.split()[0]
    chosen = {name: value for name, value in rbm.plan_.items() if name != "max_iter"}
    for named in [chosen, *({name: value} for name, value in chosen.items())]:
        twin = clone(rbm).set_params(**named).fit(X)
        assert_same_model(twin, rbm)
        assert twin.plan_ == rbm.plan_


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_every_auto_of_training_is_shown(estimator, method):
    rbm = getattr(estimator(10, random_state=0), method)(data_for(estimator))
    automatic = {name for name, value in rbm.get_params().items() if value == "auto"}
    assert rbm.plan_.keys() == automatic - {"ais_steps", "ais_tol"}
    assert "auto" not in rbm.plan_.values()
    assert (rbm.plan_["sampler"], rbm.plan_["learning_rate"]) == (rbm.sampler_, rbm.learning_rate_)


def test_a_stream_is_the_same_with_its_chosen_values(estimator):
    X, rbm = data_for(estimator), estimator(10, random_state=0)
    twin = clone(rbm).set_params(**rbm.partial_fit(X).plan_)
    assert_same_model(twin.partial_fit(X), rbm)


def test_indicators_are_not_planned_where_no_unit_has_two_values():
    rbm = GaussianBinaryRBM(10, max_iter=1, n_scales=3).fit(data_for(MixedRBM))
    assert rbm.plan_["init"] == "random"


def test_a_warm_start_shows_only_what_it_used():
    rbm = BernoulliRBMInductive(4, max_iter=1, warm_start=True).fit(BITS)
    assert not {"init", "sampler"} & rbm.set_params(principle="pl").fit(BITS).plan_.keys()


def test_a_fit_that_collapses_is_not_run_again(monkeypatch):
    runs, train = [], fit.train
    monkeypatch.setattr(fit, "train", lambda *arguments: runs.append(1) or train(*arguments))
    monkeypatch.setitem(plan._RULES, "learning_rate", lambda *_: 8.0)
    with pytest.warns(UserWarning, match="collapsed early at learning_rate=8"):
        BernoulliRBMInductive(16, random_state=0).fit(BITS)
    assert len(runs) == 1
