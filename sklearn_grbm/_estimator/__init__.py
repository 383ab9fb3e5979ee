"""The scikit-learn side that the estimators share. ``base.py`` has the public methods."""
