"""Training. ``plan.py`` decides each "auto", and ``fit.py`` has a whole fit."""
