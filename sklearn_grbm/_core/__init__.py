"""The mathematics, written once over the primitives of ``_backends``; no scikit-learn here."""
