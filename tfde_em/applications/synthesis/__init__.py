"""Synthetic rows: the rules of a table, a density of what they leave free, and checked draws."""
