"""Tables of numbers and categories with missing cells, for an RBM with ``MixedUnits``.

A table takes three forms on its way to the model:

- *Coded rows* (n_rows, n_features) have the user's numbers, and the index of each category.
- *Cells* (n_rows, n_units) have a warped number for each Gaussian unit, and then the index of a
  level for each categorical unit. In both forms, NaN marks what is missing.
- The RBM's own rows (n_rows, n_visible) are complete, and have one-hot levels.
"""
