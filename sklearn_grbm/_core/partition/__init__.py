"""The partition function Z, and samples that weight each mode rightly. Start with ``log_z.py``."""
