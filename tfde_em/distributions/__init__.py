"""Immutable distributions over standardised blocks of rows, and the queries that they answer."""
