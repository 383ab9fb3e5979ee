"""From the user's columns to the model's visible units, and back. Data take four forms:

- The user's X: an array, a sparse matrix or a data frame.
- *Rows* (n_rows, n_features) have the user's numbers, and the index of each category.
- *Cells* (n_rows, n_units) have a number for each Gaussian unit, and then the index of a level for
  each discrete unit. In rows and in cells, NaN marks what is missing.
- *Visible values* (n_rows, n_visible) are complete, and have one-hot categories.

An array's cells are its visible values: see ``whitening.py`` and ``binarization.py``. A table has
one codec for each column: see ``codec.py`` and ``schema.py``.
"""
