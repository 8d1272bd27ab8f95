"""BayesClassifier, its experts and the search that weighs them."""
