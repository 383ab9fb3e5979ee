"""The mathematics, written once over the primitives of ``_backends``. It imports no scikit-learn.

Start with ``rbm.py``, which defines the model and the notation.
"""
