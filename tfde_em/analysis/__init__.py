"""Summaries of a fitted model: describe, dependence and drift."""
