"""The full Gaussian mixture."""
