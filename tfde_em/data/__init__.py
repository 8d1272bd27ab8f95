"""Rows in batches, from memory, disk or Dask, and the validation split."""
