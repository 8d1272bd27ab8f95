"""One column's values to what the distributions see, and back."""
