import numpy as np
import pytest
from helpers import ESTIMATORS
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Tests run in parallel processes, whose BLAS threads would fight."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def seeded():
    """``random_state=None`` draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(params=ESTIMATORS)
def estimator(request):
    return ESTIMATORS[request.param]


@pytest.fixture(params=["gaussian", "bernoulli"])
def array_estimator(request):
    """One that takes sparse input, and has ``components_``, ``gibbs`` and ``denoise``."""
    return ESTIMATORS[request.param]


@pytest.fixture
def short_runs(monkeypatch):
    """Shorten automatic training and the comparison of restarts, for tests of equality."""
    monkeypatch.setattr("sklearn_grbm._training.plan._USUAL_UPDATES", 200)
    monkeypatch.setattr("sklearn_grbm._training.plan._USUAL_EPOCHS", 5)
    monkeypatch.setattr("sklearn_grbm._training.fit.MAX_BETAS", 40)
