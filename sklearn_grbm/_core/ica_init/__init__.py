"""Initialising a Gaussian RBM from independent components. Start with ``assembly.py``."""
