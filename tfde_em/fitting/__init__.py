"""From rows to a distribution: starts, column orders, solvers, and searches over sizes."""
