"""How to fit a model: starts, column orders, solvers, and the one loop."""
