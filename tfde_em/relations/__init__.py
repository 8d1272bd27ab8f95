"""Exact relations between a table's columns, for every application."""
