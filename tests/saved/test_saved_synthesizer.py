"""A synthesizer's file: one from version 2, and damaged ones."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from write_synthesizer import answers, bills

from tfde_em import GMMDensity, Synthesizer, load

VERSION2 = Path(__file__).parent / "version2" / "synthesizer" / "bills.tfde"
OUT_OF_RANGE = -1, 99, 2**63 - 1


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def state(files):
    return json.loads(files["model.json"])["model"]["estimator"]["state"]


def test_version_2_opens_without_its_filter(tmp_path):
    expected = json.loads(VERSION2.with_suffix(".json").read_text())
    load(VERSION2).save(tmp_path / "again")
    for model in load(VERSION2), load(tmp_path / "again"):
        assert answers(model) == expected | {"scores": pytest.approx(expected["scores"], abs=1e-4)}
        rows = model.sample(300, given={"region": "S"})
        assert np.allclose(rows["total"], rows["net"] + rows["tip"])
        assert set(rows["town"]) == {"town 1", "town 4"}
        assert rows["order"].is_unique and rows["order"].min() > bills()["order"].max()
        assert rows["name"].is_unique and model.report(bills())["identifiers"] == ["order", "name"]
    old = members(VERSION2)
    bits = np.load(io.BytesIO(old[f"{state(old)['copies']['RowFilter']['bits']['array']}.npy"]))
    assert b"salt" in old["model.json"] and bits.tobytes() in VERSION2.read_bytes()
    for content in (tmp_path / "again").read_bytes(), pickle.dumps(load(VERSION2)):
        assert b"salt" not in content and bits.tobytes() not in content


def damaged(node, files, codes=False):
    """Put each wrong value in turn in place of each integer or code under a node, and yield."""
    for key, value in list(node.items() if isinstance(node, dict) else enumerate(node)):
        if key == "array":
            original = files[name := f"{value}.npy"]
            array = np.load(io.BytesIO(original))
            for number in OUT_OF_RANGE if codes or array.dtype.kind == "i" else ():
                array.flat[-1] = number
                np.save(content := io.BytesIO(), array)
                files[name] = content.getvalue()
                yield name, number
            files[name] = original
        elif type(value) is int:
            for number in OUT_OF_RANGE:
                node[key] = number
                yield key, number
            node[key] = value
        elif isinstance(value, dict | list):
            yield from damaged(value, files, codes or key in ("Forced", "constants"))


@pytest.mark.filterwarnings("ignore:Left out of the model")
def test_a_plan_with_a_wrong_index_is_refused_or_works(tmp_path):
    table, rng = bills(600), np.random.default_rng(1)
    table["paid"] = table["net"].where(rng.random(600) < 0.3, rng.gamma(4, 5, 600).round(2))
    table["swing"] = rng.choice([-1, 1], 600) * np.log(table["net"] + 2)
    table["start"] = rng.integers(-500, 500, 600)
    table["end"] = table["start"] + rng.integers(30, size=600)
    model = Synthesizer(GMMDensity(1), identifiers=["order", "name"], random_state=0, n_jobs=1)
    model.fit(table).save(path := tmp_path / "model")
    files = members(path)
    document = json.loads(files["model.json"])
    plan = document["model"]["estimator"]["state"]["plan"]
    for kind in "Sum", "Forced", "Order", "Ratio", "Difference", "Magnitude", "Tie":
        assert f'"{kind}"' in json.dumps(plan)
    n_refused = 0
    for change in damaged(plan, files):
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (files | {"model.json": json.dumps(document)}).items():
                archive.writestr(name, content)
        try:
            opened = load(path)
        except ValueError:
            n_refused += 1
            continue
        assert opened.sample(5).shape == (5, table.shape[1]) and opened.rules_, change
    assert n_refused > 100
