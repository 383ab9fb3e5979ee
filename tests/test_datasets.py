"""Generators, patches, and the fetchers against a server on loopback."""

import errno
import hashlib
import io
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from scipy.io import savemat

from sklearn_grbm import Whitener, datasets
from sklearn_grbm.datasets import _fetch

RNG = np.random.default_rng(0)
PICTURE = RNG.integers(256, size=(9, 12, 3), dtype=np.uint8)
PATCHES = RNG.normal(size=(7, 196))


@pytest.mark.parametrize("whiten", [True, False])
def test_the_laplace_mixture_has_its_stated_matrix_and_density(whiten):
    mixture = datasets.make_laplace_mixture(20_000, 3, whiten=whiten, random_state=0)
    source = stats.laplace(scale=0.5**0.5)
    np.testing.assert_allclose(mixture.data, mixture.sources @ mixture.mixing.T)
    assert stats.kstest(mixture.sources.ravel(), source.cdf).pvalue > 0.01
    expected = source.logpdf(mixture.sources).sum(1) - np.log(abs(np.linalg.det(mixture.mixing)))
    np.testing.assert_allclose(mixture.log_density(mixture.data), expected)
    assert np.allclose(np.cov(mixture.data.T), np.eye(3), atol=0.06) == whiten
    with pytest.raises(ValueError, match="the mixture has 3"):
        mixture.log_density([[0, 0]])


def test_patches_are_all_the_windows_without_their_means():
    grey = PICTURE.mean(axis=2)
    windows = np.array([grey[i : i + 4, j : j + 4].ravel() for i in range(6) for j in range(9)])
    windows -= windows.mean(axis=1, keepdims=True)
    patches = datasets.load_patches(1000, 4, images=[PICTURE], random_state=0)
    same = np.isclose(patches[:, None], windows).all(axis=2)
    assert same.any(axis=1).all()
    assert same.any(axis=0).all()


def test_images_give_equal_shares_in_mixed_order():
    patches = datasets.load_patches(200, 3, images=[np.ones((3, 3)), PICTURE], random_state=0)
    flat = ~patches.any(axis=1)
    assert flat.sum() == 100
    assert 30 < flat[:100].sum() < 70


def test_the_bundled_photographs_leave_one_direction_empty():
    assert Whitener().fit(datasets.load_patches(500, 4, random_state=0)).rank_ == 15


@pytest.mark.parametrize("kind", ["RGB", "RGBA", "P", "16 bits"])
def test_a_file_gives_what_its_pixels_give(kind, tmp_path):
    if kind == "16 bits":
        image = Image.fromarray(pixels := PICTURE[..., 0].astype(np.uint16) * 200)
    else:
        image = Image.fromarray(PICTURE).convert(kind)
        pixels = np.asarray(image.convert("RGBA"))
    image.save(path := tmp_path / "picture.png")
    expected = datasets.load_patches(20, 3, images=[pixels], random_state=1)
    for images in (path, [str(path)], tmp_path.glob("*.png")):
        found = datasets.load_patches(20, 3, images=images, random_state=1)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_patches": 0}, "n_patches must be"),
        ({"patch_size": 2.5}, "patch_size must be"),
        ({"images": []}, "images is empty"),
        ({"images": PICTURE[..., 0]}, "put it in a list"),
        ({"images": PICTURE, "patch_size": 2}, "put it in a list"),
        ({"images": [PICTURE], "patch_size": 10}, "too small"),
        ({"images": [PICTURE, np.full((9, 9), np.nan)]}, r"images\[1\] contains NaN"),
        ({"images": [None]}, "real numbers"),
    ],
)
def test_load_patches_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        datasets.load_patches(**options)


def test_missing_pillow_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ImportError, match="pip install pillow"):
        datasets.load_patches(images="picture.png")


def matlab_file(**variables):
    savemat(file := io.BytesIO(), variables)
    return file.getvalue()


GOOD = matlab_file(rawImages=PATCHES.T)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.agents.append(self.headers["User-Agent"])
        reply = self.server.replies.pop(0)
        if callable(reply):
            with suppress(ConnectionError):
                reply(self)
            return
        status, body, n_missing = reply
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + n_missing))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves its ``replies`` in turn. It also stands in for both default addresses."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as instance:
        instance.replies, instance.url = [], f"http://127.0.0.1:{instance.server_port}/file.mat"
        instance.agents, instance.done = [], threading.Event()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path))
        for name in ("_NATURAL_PATCHES", "_SILHOUETTES"):
            monkeypatch.setattr(_fetch, name, replace(getattr(_fetch, name), url=instance.url))
        thread = threading.Thread(target=instance.serve_forever, args=(0.01,))
        thread.start()
        yield instance
        instance.done.set()
        instance.shutdown()
        thread.join()


def cached(folder):
    return sorted(path.name for path in (folder / "sklearn_grbm").iterdir())


def test_a_download_is_retried_and_then_cached(server, tmp_path):
    with pytest.raises(OSError, match="download_if_missing=True"):
        datasets.fetch_natural_patches(url=server.url, download_if_missing=False)
    server.replies += [(503, b"", 0), (200, GOOD, 0)]
    with pytest.warns(UserWarning, match="Retry"):
        first = datasets.fetch_natural_patches(url=server.url, delay=0)
    assert cached(tmp_path) == ["NaturalImage.mat"]
    again = datasets.fetch_natural_patches(url=server.url, download_if_missing=False)
    np.testing.assert_array_equal([first.data, again.data], [PATCHES, PATCHES])

    (tmp_path / "sklearn_grbm" / "NaturalImage.mat").write_bytes(GOOD[:500])
    with pytest.raises(OSError, match=r"NaturalImage\.mat is damaged.*Delete it"):
        datasets.fetch_natural_patches(url=server.url)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, b"", 0), "Could not download .*404.* put a copy"),
        ((200, GOOD[:500], len(GOOD) - 500), "Could not download"),
        ((200, GOOD[:500], 0), "is damaged"),
        ((200, b"<html>Please sign in</html>", 0), "is damaged"),
        ((200, matlab_file(other=PATCHES), 0), "rawImages"),
        ((200, matlab_file(rawImages=PATCHES), 0), "196 pixels"),
    ],
    ids=["missing", "cut off", "short", "web page", "other variable", "other shape"],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, reply, message):
    server.replies.append(reply)
    with pytest.raises(OSError, match=message):
        datasets.fetch_natural_patches(data_home=tmp_path / "own", url=server.url, n_retries=0)
    assert cached(tmp_path / "own") == []


def raw(data, *, then_stall=False):
    def reply(handler):
        handler.wfile.write(data)
        if then_stall:
            handler.server.done.wait(30)

    return reply


OK = b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        pytest.param(raw(b""), "closed connection.*Check the connection", id="no answer"),
        pytest.param((200, GOOD[:500], 9), "500 bytes read, 9 more expected", id="drop"),
        pytest.param(
            raw(OK + b"Transfer-Encoding: chunked\r\n\r\nfff\r\n" + GOOD[:500]),
            "IncompleteRead.*Check the connection",
            id="drop in a chunk",
        ),
        pytest.param((429, b"", 0), "429.*Try again later", id="busy"),
        pytest.param(raw(b"", then_stall=True), "timed out.*raise timeout", id="silence"),
        pytest.param(raw(OK + b"\r\n" + GOOD[:500], then_stall=True), "timed out", id="stall"),
    ],
)
def test_a_fault_that_may_pass_is_retried(server, tmp_path, reply, message):
    timeout = 0.1 if "timed out" in message else 30
    server.replies += [reply] * 2
    with pytest.warns(UserWarning, match="Retry") as caught, pytest.raises(OSError, match=message):
        datasets.fetch_natural_patches(n_retries=1, delay=0, timeout=timeout)
    assert [warning.filename for warning in caught] == [__file__]
    assert cached(tmp_path) == []


def test_a_slow_download_has_no_time_limit(server):
    def slowly(handler):
        handler.wfile.write(OK + b"\r\n")
        for start in range(0, len(GOOD), 1000):
            handler.server.done.wait(0.1)
            handler.wfile.write(GOOD[start : start + 1000])

    server.replies.append(slowly)
    np.testing.assert_array_equal(datasets.fetch_natural_patches(timeout=1).data, PATCHES)


def test_a_retry_starts_the_file_afresh(server, tmp_path):
    server.replies += [(200, GOOD[:500], 9), raw(OK + b"\r\n" + GOOD)]
    with pytest.warns(UserWarning, match="Retry"):
        datasets.fetch_natural_patches(delay=0)
    assert (tmp_path / "sklearn_grbm" / "NaturalImage.mat").read_bytes() == GOOD


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_is_final_and_the_package_names_itself(server, status):
    server.replies += [raw(b"HTTP/1.1 302 Found\r\nLocation: /moved\r\n\r\n"), (status, b"", 0)]
    with pytest.raises(OSError, match=f"{status}.*your access.*put a copy"):
        datasets.fetch_silhouettes()
    assert server.agents == ["sklearn_grbm"] * 2


def test_a_mirror_on_disk_and_a_wrong_address(tmp_path, monkeypatch):
    mirror = tmp_path / "mirror.mat"
    monkeypatch.setenv("no_proxy", "*")
    for url in mirror.as_uri(), "htp://127.0.0.1/", "http://127.0.0.1:port/", "http://[/":
        with pytest.raises(OSError, match="Check the address"):
            datasets.fetch_natural_patches(data_home=tmp_path, url=url)
    mirror.write_bytes(GOOD)
    found = datasets.fetch_natural_patches(data_home=tmp_path, url=mirror.as_uri())
    np.testing.assert_array_equal(found.data, PATCHES)


def test_a_full_disk_is_not_blamed_on_the_connection(server, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", fail)
    server.replies.append((200, GOOD, 0))
    with pytest.raises(OSError, match=r"No space.*data_home"):
        datasets.fetch_natural_patches()
    assert cached(tmp_path) == []


def test_offline(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError, match="Check the connection"):
        datasets.fetch_silhouettes(url=server.url, n_retries=0)


def test_silhouettes_are_verified_and_turned_upright(server, tmp_path, monkeypatch):
    images = RNG.integers(2, size=(3, 28, 28))
    variables = {"classnames": np.array([["ant", "bass", "cup 2"]], dtype=object)}
    for size, part in enumerate(["train", "val", "test"], start=1):
        variables[f"{part}_data"] = [image.ravel(order="F") for image in images[:size]]
        variables[f"{part}_labels"] = np.arange(1, size + 1, dtype=np.uint8)[:, None]
    body = matlab_file(**variables)
    server.replies += [(200, body, 0)] * 2
    with pytest.raises(OSError, match="checksum"):
        datasets.fetch_silhouettes(url=server.url)
    assert cached(tmp_path) == []

    known = replace(_fetch._SILHOUETTES, sha256=hashlib.sha256(body).hexdigest())
    monkeypatch.setattr(_fetch, "_SILHOUETTES", known)
    data = datasets.fetch_silhouettes(url=server.url)
    np.testing.assert_array_equal(data.X_test.reshape(3, 28, 28), images)
    assert data.target_names[data.y_test].tolist() == ["ant", "bass", "cup 2"]
    assert (len(data.X_train), len(data.y_valid)) == (1, 2)
