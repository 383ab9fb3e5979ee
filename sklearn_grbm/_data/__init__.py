"""Matrices of rows, whatever they mean: reading them in chunks, drawing from them, statistics."""
