"""Save the models that hold more than a density, and their answers. Files that exist are kept."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from panels import careers
from shop import shop

import tfde_em
from tfde_em.io.archive import VERSION


def fit_models():
    small, panel, sales = tfde_em.GMMDensity(2), careers(), shop(600)
    private = tfde_em.PrivateDensity(8.0)
    plain = careers(1000).drop(columns="id")
    return {
        "estimates": tfde_em.AutoDensity(0.1, subject="id").fit(panel),
        "suspects": tfde_em.OutlierDetector().fit(sales),
        "relations": tfde_em.Imputer(small).fit(sales),
        "panel": tfde_em.Imputer(small, subject="id").fit(panel),
        "rules": tfde_em.Synthesizer(small).fit(sales),
        "tilt": tfde_em.Synthesizer(tfde_em.CPDensity(2), subject=None).fit(plain),
        "histories": tfde_em.Synthesizer(small, subject="id").fit(panel),
        "private": private.fit(plain),
        "private_rows": tfde_em.Synthesizer(private).fit(plain),
    }


def answers(name, model, folder):
    """Numbers, the tolerance that they must keep, and words."""
    sales = pd.read_csv(folder / "sales.csv", parse_dates=["day", "born", "called", "due"])
    panel = pd.read_csv(folder / "panel.csv")
    if name in ("estimates", "private"):
        found = model.estimate("wage", by="sex")
        return found[["estimate", "low", "high", "rows"]].to_numpy(), 1e-3, list(found["sex"])
    if name == "suspects":
        found = model.suspects(sales.assign(total=sales.total + 2 * (sales.index == 3)), top=1)
        return found[["row", "suggestion"]].to_numpy(float), 1e-6, list(found["reason"])
    if name == "relations":
        return model.transform(sales.assign(tip=np.nan))["tip"], 1e-6, list(model.rules_)
    if name == "panel":
        filled = model.transform(panel.assign(wage=panel.wage.mask(panel.year == 2003)))
        return filled["wage"], 1e-3, [model.subject_, model.time_]
    # A later release may draw other rows, but they must have the same statistics.
    rows = model.sample(20_000, random_state=0)
    if name == "rules":
        return [np.mean(np.isclose(rows.total, rows.net + rows.tip))], 0, list(model.rules_)
    found = [rows.wage.mean(), rows.wage.corr(rows.union), rows.wage.corr(rows.height)]
    if name == "histories":
        found.append(rows.wage.corr(rows.groupby("id").wage.shift()))
    return found, 0.04, list(rows.columns)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(__file__).parent / f"version{VERSION}" / "applications"
    if not folder.exists():
        folder.mkdir(parents=True)
        shop(600).head(8).to_csv(folder / "sales.csv", index=False)
        careers().head(12).to_csv(folder / "panel.csv", index=False)
        for name, model in fit_models().items():
            model.save(folder / f"{name}.tfde")
            numbers, _, words = answers(name, model, folder)
            found = {"numbers": np.round(numbers, 7).tolist(), "words": words}
            (folder / f"{name}.json").write_text(json.dumps(found) + "\n")
