"""Fit each family on one machine (`write FOLDER`) and again on another (`compare FOLDER`)."""

import platform
import sys
from pathlib import Path

import numpy as np

import tfde_em

FAMILIES = tfde_em.TTDensity, tfde_em.TRDensity, tfde_em.CPDensity, tfde_em.GMMDensity
# In nats a row. Kernels work in float32, and a fit lets the rounding of each pass add up.
LOADED_TOLERANCE = 1e-4
REFITTED_TOLERANCE = 1e-2


def make_rows():
    """Two real numbers, a count and a category, with a tenth of the cells missing."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 500))
    rows = np.column_stack([x, x**2 + y, rng.poisson(np.exp(2 + y / 2)), x + y > 0])
    return np.where(rng.random(rows.shape) < 0.1, np.nan, rows)


def fit(family, rows):
    return family(3, categorical=[3], max_iter=5, tol=None, random_state=0, n_jobs=1).fit(rows)


def write(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rows = make_rows()
    np.save(folder / "rows.npy", rows)
    for family in FAMILIES:
        model = fit(family, rows)
        model.save(folder / f"{family.__name__}.tfde")
        np.save(folder / f"{family.__name__}.npy", model.score_samples(rows))


def compare(folder):
    rows = np.load(folder / "rows.npy")
    print(f"On {platform.machine()}, the largest difference in a row's score:")
    agree = True
    for family in FAMILIES:
        name = family.__name__
        expected = np.load(folder / f"{name}.npy")
        loaded = np.abs(tfde_em.load(folder / f"{name}.tfde").score_samples(rows) - expected).max()
        refitted = np.abs(fit(family, rows).score_samples(rows) - expected).max()
        print(f"{name:<11} loaded {loaded:.1e}   refitted {refitted:.1e}", flush=True)
        agree &= loaded < LOADED_TOLERANCE and refitted < REFITTED_TOLERANCE
    sys.exit(0 if agree else "The scores differ.")


if __name__ == "__main__":
    {"write": write, "compare": compare}[sys.argv[1]](Path(sys.argv[2]))
