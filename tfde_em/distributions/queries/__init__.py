"""Every query, written once on the primitives of any distribution."""
