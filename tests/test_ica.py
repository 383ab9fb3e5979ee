"""ICADensity."""

import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA, FastICA
from sklearn.utils import estimator_checks

from sklearn_grbm import ICADensity, amari_error
from sklearn_grbm.datasets import make_laplace_mixture
from sklearn_grbm.metrics import recovery_error

MIXTURE = make_laplace_mixture(8000, whiten=False, random_state=0)
X = MIXTURE.data
TRAIN, TEST = X[:5000], X[5000:]
DENSITIES = pytest.mark.parametrize("density", ["logcosh", "laplace"])
UNSETTLED = pytest.mark.filterwarnings("ignore::UserWarning")  # Gaussian sources never settle.


@UNSETTLED
@estimator_checks.parametrize_with_checks([ICADensity(max_iter=10)])
def test_check_estimator(estimator, check):
    check(estimator)


@UNSETTLED
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
    ],
)
def test_checks_that_check_estimator_omits(check):
    getattr(estimator_checks, check)("ICADensity", ICADensity(max_iter=10))


@DENSITIES
def test_the_density_integrates_to_one(density):
    ica = ICADensity(density, random_state=0).fit(3 + MIXTURE.sources @ [[1, 0.5], [-0.3, 2]])
    x, step = np.linspace(-20, 26, 900, retstep=True)
    grid = np.stack(np.meshgrid(x, x), axis=-1).reshape(-1, 2)
    assert np.exp(ica.score_samples(grid)).sum() * step**2 == pytest.approx(1, abs=2e-3)


def test_scores_are_the_change_of_variables():
    ica = ICADensity(random_state=0).fit(TRAIN)
    sources, log_det = ica.transform(TEST), np.linalg.slogdet(ica.components_)[1]
    expected = stats.logistic(scale=0.5).logpdf(sources).sum(axis=1) + log_det
    np.testing.assert_allclose(ica.score_samples(TEST), expected)
    np.testing.assert_allclose(ica.inverse_transform(sources), TEST)
    np.testing.assert_allclose(np.cov(ica.transform(TRAIN).T, ddof=0), np.eye(2), atol=1e-10)
    assert amari_error(ica.components_, np.linalg.inv(MIXTURE.mixing)) < 0.05
    laplace = ICADensity("laplace", random_state=0).fit(TRAIN)
    assert laplace.score(TEST) == pytest.approx(MIXTURE.log_density(TEST).mean(), abs=0.005)


@DENSITIES
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e8)])
def test_units_move_the_score_by_the_jacobian(density, scale, shift):
    plain, moved = (ICADensity(density, random_state=0).fit(x) for x in (X, scale * X + shift))
    expected = plain.score(X) - 2 * np.log(scale)
    assert moved.score(scale * X + shift) == pytest.approx(expected, abs=1e-4)


def test_empty_directions_get_the_gaussian_at_the_floor():
    wide = np.column_stack([X, np.full(len(X), 5.0)])
    ica, floor = ICADensity(random_state=0).fit(wide), 1e-3 * np.sqrt(X.std(axis=0).prod())
    wide[:, 2] += np.linspace(0, 4 * floor, len(X))
    expected = ICADensity(random_state=0).fit(X).score_samples(X)
    expected += stats.norm(5, floor).logpdf(wide[:, 2])
    np.testing.assert_allclose(ica.score_samples(wide), expected, atol=1e-4)
    assert ica.components_.shape == (2, 3)
    assert np.isfinite(ICADensity().fit(np.ones((5, 3))).score(np.zeros((1, 3))))


def test_far_rows_bad_input_and_pickles():
    ica = ICADensity(random_state=0).fit(X)
    assert -np.inf < ica.score(np.float32([[1e4, -1e4]])) < ica.score_samples(X).min()
    saved = pickle.dumps(ica)
    assert saved.count(b"sklearn_grbm") == 1
    np.testing.assert_array_equal(pickle.loads(saved).score_samples(X), ica.score_samples(X))
    with pytest.raises(ValueError, match="overflows"):
        ica.score([[1.7e308, -1.7e308]])
    with pytest.raises(ValueError, match="2 sources"):
        ica.inverse_transform(np.ones((1, 3)))
    with pytest.raises(ValueError, match="density must be 'logcosh' or 'laplace'"):
        ICADensity("cauchy").fit(X)


def test_n_components_finds_the_leading_sources_and_scores_all_columns():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(5, 2)) * 5
    noise = rng.normal(size=(4000, 5)) * [0.1, 0.2, 0.3, 0.1, 0.5]
    rows = rng.laplace(size=(4000, 2)) @ mixing.T + noise + 7
    ica, pca = ICADensity("laplace", n_components=2, random_state=0).fit(rows), PCA().fit(rows)
    sources, (leading, rest) = ica.transform(rows), np.hsplit(pca.transform(rows), [2])
    assert recovery_error(ica.components_, mixing) < 0.05
    projected = leading @ pca.components_[:2] + pca.mean_
    np.testing.assert_allclose(ica.inverse_transform(sources), projected)
    expected = (
        stats.laplace.logpdf(sources, scale=ica.laplace_scale_).sum(axis=1)
        + np.linalg.slogdet(ica.components_ @ pca.components_[:2].T)[1]
        + stats.norm.logpdf(rest, scale=rest.std(axis=0)).sum(axis=1)
    )
    np.testing.assert_allclose(ica.score_samples(rows), expected)


def test_too_many_components_give_one_for_each_direction():
    with pytest.warns(UserWarning, match="varies in only 2 direction"):
        ica = ICADensity(n_components=3, random_state=0).fit(TRAIN)
    assert ica.score(TEST) == ICADensity(random_state=0).fit(TRAIN).score(TEST)


def test_a_singular_iterate_is_survived(monkeypatch):
    """FastICA in float32 can end on huge or NaN filters, depending on the processor's rounding."""
    fit, X = FastICA.fit, np.random.default_rng(0).laplace(size=(2000, 2))
    model = ICADensity(random_state=0)
    expected = model.fit(X).score(X)
    for damage in np.full((2, 2), 1e10), np.full((2, 2), np.nan):

        def damaged(ica, white, damage=damage):
            fit(ica, white)
            ica.components_ = damage if white.dtype == np.float32 else ica.components_
            return ica

        monkeypatch.setattr(FastICA, "fit", damaged)
        assert model.fit(X).score(X) == pytest.approx(expected, abs=0.01)
