"""The public densities: arguments, validation, and scikit-learn's protocol."""
