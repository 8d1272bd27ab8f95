"""Tables with several rows for each person."""

import numpy as np
import pandas as pd


def visits(n_people=100, n_visits=3):
    """In random order. `n_visits` is one number, or one for each person."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "name": [f"Person {k}x" for k in range(n_people)],
            "id": np.arange(n_people),
            "born": pd.to_datetime(rng.integers(-7000, 9000, n_people), unit="D"),
            "salary": rng.lognormal(10.8, 0.4, n_people).round(),
            "diagnosis": rng.choice(list("abcd"), n_people),
            "age": rng.integers(20, 60, n_people),
            "sex": rng.choice(["f", "m"], n_people),
        }
    )
    rows = people.loc[people.index.repeat(n_visits)]
    rows = rows.assign(visit=rows.groupby("id").cumcount(), pulse=rng.normal(70, 9, len(rows)))
    return rows.sample(frac=1, random_state=0).reset_index(drop=True)


def careers(n_people=300, n_years=6, seed=0):
    """In order. The wage is a level of the person's own, a gap by sex, a trend and AR(1) noise."""
    rng = np.random.default_rng(seed)
    shape = n_people, n_years
    noise, union = rng.normal(0, 0.2, shape), rng.random(shape) < 0.3
    for t in range(1, n_years):
        noise[:, t] = 0.6 * noise[:, t - 1] + 0.8 * noise[:, t]
        union[:, t] = np.where(rng.random(n_people) < 0.85, union[:, t - 1], union[:, t])
    male, years = rng.random((n_people, 1)) < 0.5, np.arange(n_years)
    level = rng.normal(6, 0.3, (n_people, 1))
    columns = {
        "id": 1000 + np.arange(n_people)[:, None],
        "year": 2001 + years,
        "sex": np.where(male, "m", "f"),
        "height": (rng.normal(165, 7, male.shape) + 13 * male).round(1),
        "age": rng.integers(20, 55, male.shape) + years,
        "union": union,
        "wage": (level + 0.4 * male + 0.03 * years + 0.15 * union + noise).round(3),
    }
    return pd.DataFrame({name: np.broadcast_to(x, shape).ravel() for name, x in columns.items()})


def memory(table, column, lag=1):
    values = table[column].astype(float)
    return values.corr(values.groupby(table["id"]).shift(lag))
