"""Save a synthesizer with rules and identifiers, beside the answers that it must go on giving.

Run it with the release whose format is wanted. Files that exist are never rewritten.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import tfde_em
from tfde_em.io.archive import VERSION


def bills(n=300):
    rng = np.random.default_rng(0)
    town, member = rng.integers(6, size=n), rng.random(n) < 0.6
    net, tip = rng.lognormal([3, 1], 0.5, (n, 2)).round(2).T
    return pd.DataFrame(
        {
            "order": 1000 + rng.permutation(n),
            "name": [f"Customer {k}x" for k in range(n)],
            "town": [f"town {k}" for k in town],
            "region": np.array(["N", "S", "W"])[town % 3],
            "net": net,
            "tip": tip,
            "total": (net + tip).round(2),
            "refund": (net * rng.beta(2, 1, n)).round(2),
            "member": member,
            "points": np.where(member, rng.poisson(20, n), np.nan),
        }
    )


def answers(model):
    rows = bills(12).assign(**{"refund / net": lambda rows: rows["refund"] / rows["net"]})
    scores = model.density_.score_samples(rows[list(model.density_.feature_names_in_)])
    return {"rules": list(model.rules_), "ignored": model.ignored_, "scores": scores.tolist()}


if __name__ == "__main__":
    file = Path(__file__).parent / f"version{VERSION}" / "synthesizer" / "bills.tfde"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        model = tfde_em.Synthesizer(tfde_em.GMMDensity(2), random_state=0).fit(bills())
        model.save(file)
        file.with_suffix(".json").write_text(json.dumps(answers(model), indent=1) + "\n")
