"""Search a model's file and its pickle for what single training rows hold.

`find_leaks(model, table)` should be empty. Give it a table like `private_table()`, whose numbers
have many digits: a short number, such as a count, would match a rank or a shape by chance.
"""

import io
import json
import pickle
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from tfde_em.distributions.warped import Warped

# Relative tolerances. Any lone number is sought exactly. A column's extremes and whole rows are
# too few to match by chance, so they are also sought as they would come out of float32 sums.
EXACT = 1e-12
NEAR = 1e-6
LEAST_DIGITS = 6


def private_table(n_rows=301):
    """Numbers, amounts, times and names that no two rows share, and one extreme row."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, n_rows))
    table = pd.DataFrame(
        {
            "height": 170 + 10 * x,
            "income": np.exp(11 + x / 2 + y / 2).round(2),
            "claim": np.where(y < 0.3, 0, np.exp(5 + rng.normal(size=n_rows))),
            "balance": np.rint(5e7 + 1e7 * y).astype(np.int64),
            "seen": pd.to_datetime(1_600_000_000 + rng.integers(10**8, size=n_rows), unit="s"),
            "group": np.where(x + y > 0, "a", "b"),
        }
    )
    table.loc[7, ["height", "income", "claim"]] = 251.2345678, 9_876_543.21, 123_456.789
    return table


class _Collector(pickle.Pickler):
    def __init__(self, file):
        super().__init__(file)
        self.found = []

    def persistent_id(self, value):
        self.found.append(value)


def _numeric(values):
    """Each number and numeric array among some values, as flat float64."""
    arrays = [np.array([v for v in values if type(v) in (int, float)], np.float64)]
    for value in values:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iufMm":
            arrays.append(np.ravel(value).astype(np.float64))
    return arrays


def _pickled(model):
    content = io.BytesIO()
    collector = _Collector(content)
    collector.dump(model)
    return content.getvalue(), collector.found


def _saved(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        content = Path(folder, "model").read_bytes()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        values = [np.load(archive.open(name)) for name in archive.namelist() if name[-3:] == "npy"]
        json.loads(
            archive.read("model.json"),
            parse_float=lambda text: values.append(float(text)),
            parse_int=lambda text: values.append(int(text)),
        )
    return content, values


def stored_numbers(model):
    """Every number in a model's file or its pickle."""
    return np.concatenate(_numeric(_saved(model)[1] + _pickled(model)[1]))


def _blocks(table, parts):
    """The table as each schema, encoder and view among the parts of a model sees it.

    Yield what the form is called, the columns' names, and the (row, column) numbers.
    """
    numbers = table.select_dtypes("number")
    yield "raw", list(numbers), numbers.to_numpy(np.float64)
    times = table.select_dtypes(["datetime", "timedelta"])
    for unit in ("s", "ms", "us", "ns"):
        stamps = [times[name].dt.as_unit(unit).to_numpy().astype(np.float64) for name in times]
        yield f"in {unit}", list(times), np.reshape(stamps, (-1, len(table))).T
    for part in parts:
        if model := getattr(part, "model_", None):
            names = list(model.schema.labels)
            raw = model.schema.read(table[names]).numbers(slice(None))
            encoded = model.encoder.encode_training(raw, np.arange(len(raw)))[0]
            yield "raw", names, raw
            yield "standardised", names, encoded
            for member in _pickled(model.distribution)[1]:
                if isinstance(member, Warped):
                    yield "warped", names, member.view.forward(encoded)[0]


def _held(sought, stored, tolerance):
    """Which of the numbers sought are among the sorted ones stored."""
    margin = tolerance * np.abs(sought)
    return np.searchsorted(stored, sought - margin) < np.searchsorted(stored, sought + margin)


def _lone_numbers(column, stored):
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    long = np.array([float(f"{value:.{LEAST_DIGITS - 1}g}") != value for value in values], bool)
    found = _held(values, stored, EXACT)
    if len(values):
        # Far from 0, a relative tolerance would take in the neighbouring values.
        tolerance = NEAR * min(1, np.ptp(values) / max(np.abs(values).max(), 1e-300))
        found[[0, -1]] |= _held(values[[0, -1]], stored, tolerance)
    return values[found & long & (counts == 1)]


def _lone_rows(block, arrays):
    """The rows that occur once, and whose cells stand side by side in some array."""
    rows, counts = np.unique(block[np.isfinite(block).all(axis=1)], axis=0, return_counts=True)
    flat = np.concatenate([*arrays, np.full(block.shape[1], np.nan)])
    runs = np.lib.stride_tricks.sliding_window_view(flat, block.shape[1])
    for row in rows[counts == 1]:
        begun = runs[np.abs(runs[:, 0] - row[0]) <= NEAR * abs(row[0])]
        if np.isclose(begun, row, rtol=NEAR, atol=0).all(axis=1).any():
            yield row


def find_leaks(model, table):
    """Describe each row, lone number and lone text of a pandas table that the model keeps.

    Text is sought only in columns that are not among the model's categories.
    """
    pickled, parts = _pickled(model)
    parts = list({id(part): part for part in parts if not isinstance(part, type)}.values())
    blocks = list(_blocks(table, parts))
    modelled = {name for part in parts for name in getattr(part, "categories_", ())}
    leaks = set()
    for place, (content, values) in {"file": _saved(model), "pickle": (pickled, parts)}.items():
        arrays = _numeric(values)
        stored = np.sort(np.concatenate(arrays))
        for form, names, block in blocks:
            for name, column in zip(names, block.T, strict=True):
                leaks |= {f"{place}: {name} {form} {v}" for v in _lone_numbers(column, stored)}
            if len(names) > 2:
                leaks |= {f"{place}: row {form} {row}" for row in _lone_rows(block, arrays)}
        for name in set(table) - modelled:
            texts = [cell for cell in table[name].drop_duplicates(keep=False) if type(cell) is str]
            leaks |= {f"{place}: {name} {text}" for text in texts if text.encode() in content}
    return sorted(leaks)
