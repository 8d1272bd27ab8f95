"""Joint densities of tables."""
