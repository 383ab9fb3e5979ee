"""Each PyTorch primitive against the default back end."""

import inspect
import pickle

import numpy as np
import pytest
from helpers import CPU
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("torch")

from torch_devices import CUDA

from sklearn_grbm._backends import Backend, get_backend

SHAPES = [(1, 1), (5, 3), (37, 141)]


class Edges(list):
    """An argument that each back end turns into its own ``column_groups``."""


def cases(n, k, scale=1.0):
    """Each primitive's arguments, as host arrays or plain numbers."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return scale * rng.normal(size=shape)

    random, bits = CPU.random_stream(1), rng.random((n, k)) < 0.3
    chains = bits, normal(n, 5), normal(k, 5) / 4, normal(k), normal(k), rng.random(n), random
    moments = [normal(n, k), normal(n, k), normal(2, n), normal(3, k), normal(n, k)]
    moments += [rng.random((n, k)), 0.1, 0.7]
    projected = normal(n, k), normal(n, k), normal(n), normal(k), normal(k), normal(n), normal(k)
    edges = Edges(sorted({0, min(1, k), k // 3, k // 3 + (k > 3), k}))
    levels = rng.random((n, k)) + 0.01
    levels /= np.repeat(np.add.reduceat(levels, edges[:-1], axis=1), np.diff(edges), axis=1)
    return [
        ("softmax", 30 * normal(n, k), normal(k), edges),
        ("draw_levels", levels, edges, random),
        ("logsumexp_sum", 30 * normal(n, k), edges),
        ("take_rows", normal(n, k), rng.integers(n, size=4), normal(4, k)),
        ("draw_bits", rng.random((n, k)), normal(n, k), random),
        ("add_normal", normal(n, k), random),
        ("matmul", normal(n, k) / 4, normal(k, 7), normal(n, 7)),
        ("bits_matmul", bits, normal(k, 7), normal(n, 7)),
        ("sigmoid", 30 * normal(n, k), normal(k)),
        ("softplus_sum", 30 * normal(n, k)),
        ("temper", normal(n, k), normal(n), normal(k), normal(k), normal(n), normal(n, k)),
        ("temper", normal(n, k), normal(n), normal(n, k), normal(k), normal(n), normal(n, k)),
        ("row_dots", normal(n, 5 * k), normal(n, 5 * k)),
        ("column_dots", normal(n, k), normal(n, k)),
        ("column_moments", normal(k, n), normal(k), normal(n), normal(n)),
        ("scale_rows", normal(k, n), normal(k), normal(n)),
        ("add_bias", normal(n, k), normal(k)),
        ("lerp", normal(k), normal(k), 0.3),
        ("add_and_project", *projected),
        *(
            ("optimizer_step", *moments, momentum, share)
            for momentum in (0.0, 0.9)
            for share in (0.0, 0.1)
        ),
        ("gibbs_sweep", *chains),
        ("gibbs_sweep", *chains[:3], normal(n, k), normal(n, k), *chains[5:]),
    ]


def outcome(backend, name, *arguments):
    """Call a primitive, and return all that it may have written."""
    arguments = [backend.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arguments]
    groups = [backend.column_groups(np.array(x)) if type(x) is Edges else x for x in arguments]
    result = getattr(backend, name)(*groups)
    return [backend.to_numpy(x) for x in (*arguments, result) if hasattr(x, "shape")]


def flips(backend, n, d, k, scale):
    rng = np.random.default_rng(0)
    signs, slopes = (backend.from_numpy(rng.choice([-1.0, 1.0], (n, d))) for _ in range(2))
    logits, weights = (backend.from_numpy(scale * rng.normal(size=(m, k))) for m in (n, d))
    results = [backend.zeros(*shape) + 9 for shape in ((n, d), (n, k), (d, k))]
    workspace = backend.flip_workspace(n, d, k)
    backend.flip_softplus(signs, logits, weights, results[0], workspace)
    backend.flip_softplus_gradient(slopes, *results[1:], workspace)
    return [backend.to_numpy(result) for result in results]


@pytest.fixture(params=["torch:cpu", CUDA])
def backend(request):
    return get_backend(request.param)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("number", range(len(cases(1, 1))), ids=[case[0] for case in cases(1, 1)])
def test_primitive(backend, shape, number):
    case = cases(*shape)[number]
    for ours, expected in zip(outcome(backend, *case), outcome(CPU, *case), strict=True):
        if expected.dtype.kind in "iu":
            assert_array_equal(ours, expected.astype(np.int64))
        else:
            assert ours.dtype == expected.dtype
            assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("scale", [0.3, 4.0, 300.0])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 35, 70)])
def test_flips(backend, shape, scale, monkeypatch):
    monkeypatch.setattr("sklearn_grbm._backends.torch._MAX_FLIP_SIZE", 2000)
    for ours, expected in zip(
        flips(backend, *shape, scale), flips(CPU, *shape, scale), strict=True
    ):
        assert_allclose(ours, expected, rtol=1e-4, atol=1e-4 * max(scale, 1))


def test_every_primitive_is_compared():
    primitives = {name for name, _ in inspect.getmembers(Backend, inspect.isfunction)}
    compared = {case[0] for case in cases(1, 1)} | {"flip_softplus", "flip_softplus_gradient"}
    compared.add("column_groups")
    used_by_every_fit = {"zeros", "from_numpy", "to_numpy", "upload", "random_stream"}
    others = {"flip_workspace", "spare_capacity", "sigmoid_layer"}  # Seen through the estimators.
    assert {name for name in primitives if name[0] != "_"} == compared | used_by_every_fit | others


def test_a_back_end_reaches_a_worker(backend):
    case = cases(5, 3)[0]
    assert_array_equal(
        *(outcome(x, *case)[0] for x in (backend, pickle.loads(pickle.dumps(backend))))
    )
