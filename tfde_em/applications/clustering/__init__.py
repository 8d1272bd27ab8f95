"""Clusterer, and its search for groups."""
