"""Imputer, its models of means, and multiple imputation."""
