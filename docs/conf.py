"""Sphinx settings. ``sphinx-build -W docs docs/_build`` needs no network."""

import re
from typing import Any

from sphinx.application import Sphinx

import sklearn_grbm

project = "sklearn_grbm"
version = release = sklearn_grbm.__version__
html_title = f"{project} {version}"
html_show_copyright = False
html_theme_options = {"page_width": "1120px", "sidebar_width": "240px", "body_max_width": "none"}

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    # Subfolders have no GALLERY_HEADER.rst, and so are no part of the gallery.
    "filename_pattern": r"[\\/]examples[\\/]plot_\w+\.py$",
    "within_subsection_order": "FileNameSortKey",
    "capture_repr": (),
    "download_all_examples": False,
    "abort_on_example_error": True,
}


def _escape_attributes_in_shapes(
    app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """Keep the ``rank_`` of "of shape (rank_,)" from being read as a link."""
    for index, line in enumerate(lines):
        if found := re.search(r"of (shape|length) [^`]*", line):
            escaped = re.sub(r"(?<=\w)_(?=[,.)]|$)", r"\\_", found[0])
            lines[index] = line.replace(found[0], escaped)


def _unlink_scikit_learn(
    app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """The ``set_..._request`` methods link into scikit-learn's manual, which needs the network."""
    if name.endswith("_request"):
        text = re.sub(r":(?:ref|term):`([^`<]*?)\s*(?:<[^`]*>)?`", r"\1", "\n".join(lines))
        lines[:] = text.split("\n")


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", _escape_attributes_in_shapes, priority=400)
    app.connect("autodoc-process-docstring", _unlink_scikit_learn, priority=400)
