"""Stochastic gradient training. ``epochs.py`` runs the loop, and ``trainer.py`` one update."""
