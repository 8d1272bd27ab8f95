"""Classify wines, with more and more of their measurements missing."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from tfde_em import BayesClassifier

X, y = load_wine(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.4, random_state=0)
model = BayesClassifier(random_state=0).fit(X_train, y_train)

chances = np.random.default_rng(0).random(X_test.shape)
for share in (0.0, 0.25, 0.5, 0.75):
    rows = X_test.mask(chances < share)
    probabilities = model.predict_proba(rows)
    print(
        f"{share:4.0%} of cells missing: accuracy {model.score(rows, y_test):4.0%}, "
        f"confidence {probabilities.max(axis=1).mean():4.0%}, "
        f"log loss {log_loss(y_test, probabilities):.2f}"
    )
