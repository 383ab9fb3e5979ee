"""The mathematics of the model, with no policy. Start with ``rbm.py``, and then ``block.py``."""
