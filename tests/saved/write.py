"""Add a model of each family in the current file format. Files that exist are never rewritten."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from tfde_em import CPDensity, GMMDensity, TRDensity, TTDensity
from tfde_em.files.archive import VERSION

rng = np.random.default_rng(0)
x = rng.normal(size=200).round(3)
table = pd.DataFrame(
    {
        "length": np.where(rng.random(200) < 0.2, np.nan, x),
        "kind": np.where(x + rng.normal(size=200) > 0, "long", "short"),
        "count": rng.poisson(np.exp(x)),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(90, size=200), "D"),
    }
)
folder = Path(__file__).parent / f"version{VERSION}"
folder.mkdir()
rows, scores = table.head(12), {}
for family in (TTDensity, TRDensity, CPDensity, GMMDensity):
    model = family(2, random_state=0).fit(table)
    model.save(folder / f"{family.__name__}.tfde")
    scores[family.__name__] = model.score_samples(rows).tolist()
rows.to_csv(folder / "rows.csv", index=False)
(folder / "scores.json").write_text(json.dumps(scores, indent=1) + "\n")
