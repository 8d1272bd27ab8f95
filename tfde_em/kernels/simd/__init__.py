"""Vectors as a Numba type, and the arithmetic on them."""
