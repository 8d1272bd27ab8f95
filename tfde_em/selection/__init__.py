"""What to fit: the search for a rank, the search for an ensemble, and stacking."""
