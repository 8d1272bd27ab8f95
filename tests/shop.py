"""A table with every kind of relation, and checks of them that use only pandas."""

import numpy as np
import pandas as pd

PRICES = np.random.default_rng(1).uniform(2, 50, (8, 5)).round(2)
PRODUCTS, CITIES, DUMMIES = list("ABCDEFGH"), list("vwxyz"), ["k0", "k1", "k2", "k3"]
RULES = {
    "shipped is a date, written as YYYYMMDD",
    "clock is a time of day, written as HHMM",
    "year is the year of day",
    "month is the month of day",
    "weekday is the weekday of day",
    "age is the years from born to day",
    "total = net + tip",
    "cost = price * quantity",
    "bmi = weight / height^2",
    "band is determined by ranges of age",
    "price is determined by product and city",
    "exactly one of k0, k1, k2 and k3 is 1",
    "due is never before the day of called",
}


def days(first, count, n, rng):
    return pd.Series(pd.Timestamp(first) + pd.to_timedelta(rng.integers(count, size=n), "D"))


def ages(born, day):
    before = 100 * day.dt.month + day.dt.day < 100 * born.dt.month + born.dt.day
    return day.dt.year - born.dt.year - before


def bands(age):
    return np.array(["young", "middle", "older", "old"])[np.searchsorted([30, 45, 60], age)]


def shop(n=1200, seed=0):
    rng = np.random.default_rng(seed)
    day, born = days("2020-01-01", 1400, n, rng), days("1950-01-01", 18_000, n, rng)
    product, city, quantity = (
        rng.integers(8, size=n),
        rng.integers(5, size=n),
        rng.integers(1, 9, n),
    )
    open_days = rng.choice(pd.bdate_range("2021-01-01", "2023-01-01"), n)
    called = pd.Series(open_days + pd.to_timedelta(rng.integers(9 * 60, 17 * 60, n), "m"))
    weight, height = rng.normal(70, 10, n).round(1), rng.normal(1.7, 0.1, n).round(2)
    net, tip = rng.lognormal([3, 1], 0.5, (n, 2)).round(2).T
    kind = rng.choice(4, n, p=[0.5, 0.3, 0.15, 0.05])
    season = 40 * (day.dt.day_of_week == 5) + 30 * np.cos(day.dt.month / 2)
    return pd.DataFrame(
        {
            "day": day,
            "weekday": day.dt.day_name(),
            "month": day.dt.month,
            "year": day.dt.year,
            "born": born,
            "age": ages(born, day),
            "band": bands(ages(born, day)),
            "product": np.array(PRODUCTS)[product],
            "city": np.array(CITIES)[city],
            "price": PRICES[product, city],
            "quantity": quantity,
            "cost": (PRICES[product, city] * quantity).round(2),
            **{name: 1 * (kind == k) for k, name in enumerate(DUMMIES)},
            "called": called,
            "due": called.dt.floor("D") + pd.to_timedelta(rng.integers(8, size=n), "D"),
            "shipped": days("2021-01-01", 900, n, rng).dt.strftime("%Y%m%d").astype(int),
            "clock": 100 * rng.integers(24, size=n) + rng.integers(60, size=n),
            "weight": weight,
            "height": height,
            "bmi": (weight / height**2).round(1),
            "net": net,
            "tip": tip,
            "total": (net + tip).round(2),
            "sales": (100 + season + rng.normal(0, 5, n)).round(),
        }
    )


def with_gaps(table, share=0.2):
    return table.mask(np.random.default_rng(0).random(table.shape) < share)


def broken(t):
    """The relations that some of these complete rows break."""
    shipped = pd.to_datetime(t["shipped"].astype(int).astype(str), format="%Y%m%d", errors="coerce")
    keys = t["product"].map(PRODUCTS.index), t["city"].map(CITIES.index)
    kept = {
        "weekday": t["weekday"] == t["day"].dt.day_name(),
        "month": t["month"] == t["day"].dt.month,
        "year": t["year"] == t["day"].dt.year,
        "age": t["age"] == ages(t["born"], t["day"]),
        "band": t["band"] == bands(t["age"]),
        "price": np.isclose(t["price"], PRICES[keys]),
        "cost": np.isclose(t["cost"], t["price"] * t["quantity"], rtol=0, atol=0.0051),
        "dummies": (t[DUMMIES].sum(axis=1) == 1) & t[DUMMIES].isin([0, 1]).all(axis=1),
        "office hours": (t["called"].dt.day_of_week < 5) & t["called"].dt.hour.between(9, 16),
        "due": t["due"] >= t["called"].dt.floor("D"),
        "shipped": shipped.notna(),
        "clock": (t["clock"] % 100 < 60) & (t["clock"] <= 2400),
        "bmi": np.isclose(t["bmi"], t["weight"] / t["height"] ** 2, rtol=0, atol=0.0501),
        "total": np.isclose(t["total"], t["net"] + t["tip"]) & (t["tip"] >= 0) & (t["net"] >= 0),
    }
    return [name for name, rows in kept.items() if not np.all(rows)]
