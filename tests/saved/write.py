"""Add a model of each class in the current file format. Files that exist are never rewritten."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import tfde_em
from tfde_em.io.archive import VERSION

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
folder.mkdir(exist_ok=True)
rows = table.head(12)
if not (folder / "rows.csv").exists():
    rows.to_csv(folder / "rows.csv", index=False)

families = tfde_em.TTDensity, tfde_em.TRDensity, tfde_em.CPDensity, tfde_em.GMMDensity
for model in (
    *(family(2) for family in families),
    tfde_em.AutoDensity(0.05),
    tfde_em.PrivateDensity(100.0),
    tfde_em.Imputer(tfde_em.GMMDensity(2)),
    tfde_em.OutlierDetector(tfde_em.GMMDensity(2)),
    tfde_em.BayesClassifier(),
    tfde_em.Clusterer(),
    tfde_em.Synthesizer(tfde_em.GMMDensity(2)),
):
    name = type(model).__name__
    if (file := folder / f"{name}.tfde").exists():
        continue
    model.set_params(random_state=0).fit(table, np.where(x > 0, "high", "low")).save(file)
    if name == "Imputer":
        expected = model.transform(rows)["length"]
    elif name == "Synthesizer":
        expected = np.array(model.density_.probability({"kind": "long", "count": (2, None)}))
    else:
        method = dict.fromkeys(["BayesClassifier", "Clusterer"], "predict_proba")
        method["OutlierDetector"] = "decision_function"
        expected = getattr(model, method.get(name, "score_samples"))(rows)
    text = json.dumps({name: expected.tolist()}, indent=1)
    file.with_suffix(".json").write_text(text + "\n")
