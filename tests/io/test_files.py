"""Saving and loading."""

import copy
import datetime as dt
import io
import json
import os
import pickle
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_files import round_trip
from numpy.testing import assert_array_equal
from reference import spline

import tfde_em
from tfde_em import CPDensity, GMMDensity, TRDensity, TTDensity
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.warped import Warped
from tfde_em.encodings.spline import View
from tfde_em.estimators.persistence import Persistent
from tfde_em.estimators.protocol import Estimator
from tfde_em.estimators.queries import TableDistribution
from tfde_em.kernels.layout import COLUMN, LEVELS, SOURCES, WEIGHTED
from tfde_em.loading import estimators as loading
from tfde_em.loading.estimators import load

FAMILIES = [TTDensity, TRDensity, CPDensity, GMMDensity]
SAVED = Path(__file__).parents[1] / "saved"


@cache
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    return pd.DataFrame(
        {
            "a/$é": np.where(rng.random(200) < 0.2, np.nan, x),
            "kind": np.where(x + rng.normal(size=200) > 0, "long", "short"),
            7: rng.poisson(np.exp(x)),
            "flag": rng.random(200) < 0.3,
        }
    )


@cache
def fitted(family):
    if family is not Ensemble:
        return family(3, encoding="plain", max_iter=5, random_state=0).fit(table())
    train, ring, cp, gmm = (fitted(each).model_.distribution for each in FAMILIES)
    inner = Ensemble.weighted((Warped(ring, View({2: spline(0.1, 2.0)})), cp), np.array([0.5, 0.5]))
    members = inner, Warped(train, View({0: spline()})), Warped(gmm, View())
    nested = Ensemble.weighted(members, np.array([0.2, 0.3, 0.5]))
    return TableDistribution(replace(fitted(TTDensity).model_, distribution=nested), 1, False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def reloaded(model, path):
    model.save(path)
    return load(path)


def assert_same_answers(loaded, model):
    rows = table()[model.columns_]
    assert type(loaded) is type(model)
    assert_array_equal(loaded.score_samples(rows), model.score_samples(rows))
    pd.testing.assert_frame_equal(loaded.sample(20), model.sample(20), check_exact=True)


@pytest.mark.parametrize("solver", ["em", "adam"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_loaded_model_goes_on_as_the_saved_one(family, solver, path):
    model = family(3, solver=solver, max_iter=5, random_state=0).fit(table())
    model.sample(3)
    loaded = reloaded(model, path)
    assert (loaded.get_params(), loaded.converged_) == (model.get_params(), model.converged_)
    assert_array_equal(loaded.history_, model.history_)
    assert_same_answers(loaded, model)
    assert_same_answers(loaded.partial_fit(table()), model.partial_fit(table()))


@pytest.mark.parametrize("family", [*FAMILIES, Ensemble])
@pytest.mark.filterwarnings("ignore:Some given values")
def test_marginals_and_conditionals(family, path):
    model = fitted(family) if family is Ensemble else family(3, random_state=0).fit(table())
    for part in (
        model.marginal(["flag", 7, "kind", "a/$é"]),
        model.marginal(["kind"]),
        model.marginal([7, "a/$é"]),
        model.condition({"kind": "long", 7: 2}),
        model.condition({"a/$é": -1e6}).marginal(["flag", 7]),
    ):
        assert_same_answers(reloaded(part, path), part)


@pytest.mark.parametrize("family", [TTDensity, CPDensity])
def test_weights_too_small_for_a_float_survive(family):
    distribution = fitted(family).model_.distribution
    far = distribution.restrict(np.array([1, 2, 3]), np.array([1e3, np.nan, np.nan, np.nan]))[0]
    assert far.cores.underflows.any()
    assert_array_equal(round_trip(far).cores.underflows, far.cores.underflows)


def test_a_view_that_members_share_is_stored_once():
    train, views = fitted(TTDensity).model_.distribution, [View({j: spline()}) for j in (0, 2)]
    members = [Warped(train, views[index]) for index in (0, 1, 1, 0)]
    a, b, c, d = (member.view for member in round_trip(members))
    assert a is d and b is c and [a.key, b.key] == [view.key for view in views]


def test_copies_of_an_unseeded_model_draw_apart(path):
    model = CPDensity(2, max_iter=2).fit(table())
    assert not reloaded(model, path).sample(20).equals(load(path).sample(20))
    assert b"PCG64" not in path.read_bytes()


@pytest.mark.parametrize("family", FAMILIES)
def test_one_column_of_an_array(family, path):
    X = np.random.default_rng(0).normal(size=(50, 1))
    model = family(2, prior=0, random_state=0).fit(X)
    assert_array_equal(reloaded(model, path).score_samples(X), model.score_samples(X))


def test_arguments_keep_their_types(path):
    X = np.random.default_rng(0).integers(3, size=(60, 2))
    first = TTDensity((1, 2, 3), order=range(1, -1, -1), categorical=np.array([1]), max_iter=2)
    model = TTDensity(init=first.fit(X), max_iter=np.int32(2), tol=np.float32(0.1)).fit(X)
    loaded = reloaded(model, path)
    assert repr(loaded) == repr(model)
    assert_array_equal(loaded.init.score_samples(X), first.score_samples(X))


@pytest.mark.parametrize("wrap", [np.random.Generator, np.random.RandomState])
@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_generator_as_random_state(wrap, bits, path):
    model = copy.copy(fitted(CPDensity)).set_params(random_state=wrap(getattr(np.random, bits)(1)))
    model.random_state.normal()
    assert_array_equal(
        reloaded(model, path).random_state.normal(size=3), model.random_state.normal(size=3)
    )


class Holder(Estimator, Persistent):
    __module__ = "tfde_em.holder"

    def __init__(self, density=None):
        self.density = density

    def __sklearn_is_fitted__(self):
        return hasattr(self, "held_")

    def _state(self):
        return {"held": self.held_}

    def _restore(self, state):
        self.held_ = state["held"]


def test_any_public_estimator_can_hold_plain_values_and_models(path, monkeypatch):
    monkeypatch.setattr(loading, "CLASSES", (*loading.CLASSES, Holder))
    holder = Holder(TTDensity(4))
    holder.held_ = [
        fitted(GMMDensity),
        np.array(["a", "é", None], dtype=object),
        np.array(["a", "bc"]),
        np.array([True, False]),
        np.array(["2020-01-01"], dtype="M8[D]"),
        np.arange(6.0).reshape(2, 3).T,
        {"array": 1, "deep": {2: (-np.inf, b"x", dt.date(2020, 1, 1), {3}, np.str_(""))}},
    ]
    loaded = reloaded(holder, path)
    assert repr((loaded, loaded.held_)) == repr((holder, holder.held_))
    assert_same_answers(loaded.held_[0], holder.held_[0])
    assert not loaded.density.__sklearn_is_fitted__()


@pytest.mark.parametrize("file", sorted(SAVED.glob("*/*.tfde")), ids=lambda file: file.stem)
def test_files_of_earlier_releases(file):
    rows = pd.read_csv(file.with_name("rows.csv"), parse_dates=["day"])
    expected = {}
    for results in file.parent.glob("*.json"):
        expected |= json.loads(results.read_text())
    model = load(file)
    assert type(model).__name__ == file.stem
    answer = {
        "Imputer": lambda: model.transform(rows)["length"].to_numpy(),
        "OutlierDetector": lambda: model.decision_function(rows),
        "BayesClassifier": lambda: model.predict_proba(rows),
        "Clusterer": lambda: model.predict_proba(rows),
        "Synthesizer": lambda: model.density_.probability({"kind": "long", "count": (2, None)}),
    }.get(file.stem, lambda: model.score_samples(rows))
    assert answer() == pytest.approx(np.array(expected[file.stem]), abs=1e-4)


def test_one_ordinary_file_at_the_path_given(path):
    fitted(TTDensity).save(str(path))
    assert list(path.parent.iterdir()) == [path]
    (other := path.with_name("other")).touch()
    assert path.stat().st_mode == other.stat().st_mode
    path.chmod(0o600)
    mode = path.stat().st_mode
    fitted(TTDensity).save(path)
    assert path.stat().st_mode == mode
    assert b'"_' not in (text := zipfile.Path(path, "model.json").read_bytes())
    assert b"tfde_em." not in text


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    fitted(TTDensity).save(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="not fitted"):
        TTDensity().save(path)
    with pytest.raises(TypeError, match="not plain data"):
        copy.copy(fitted(CPDensity)).set_params(progress=print).save(path)

    def full_disk(_):
        raise OSError("No space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted(CPDensity).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("below", ["absent", "model"], ids=["missing", "a file"])
def test_a_save_into_no_folder_names_the_users_path(below, path):
    path.touch()
    target = str(path.parent / below / "density.tfde")
    with pytest.raises(OSError) as caught:
        fitted(CPDensity).save(target)
    assert caught.value.filename == target and ".density" not in str(caught.value)


def test_every_public_estimator_can_be_loaded():
    public = {getattr(tfde_em, name) for name in tfde_em.__all__}
    assert {cls for cls in public if hasattr(cls, "save")} <= set(loading.CLASSES)


def test_truncated_and_foreign_files(path):
    fitted(CPDensity).save(path)
    whole, arrays = path.read_bytes(), io.BytesIO()
    np.savez(arrays, x=np.ones(3))
    cuts = [whole[:size] for size in range(0, len(whole), 97)]
    for content in (*cuts, b"a,b\n1,2\n", pickle.dumps(fitted(CPDensity)), arrays.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="Cannot load"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


def test_a_damaged_byte_is_noticed_or_harmless(path):
    fitted(CPDensity).save(path)
    whole, refused = path.read_bytes(), 0
    for place in range(0, len(whole), 11):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        try:
            load(path).save(path)
        except ValueError:
            refused += 1
        else:
            assert path.read_bytes() == whole
    assert refused > len(whole) / 22


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def edit(path, route, change):
    """Replace the entry or array that some keys lead to, passing through the tags of types."""

    def apply(members):
        node = document = json.loads(members["model.json"])
        for key in route.split():
            while isinstance(node, dict) and key not in node:
                (node,) = node.values()
            parent, key = node, int(key) if isinstance(node, list) else key
            node = parent[key]
        if callable(change):
            name, content = f"{node['array']}.npy", io.BytesIO()
            np.save(content, np.ascontiguousarray(change(np.load(io.BytesIO(members[name])))))
            members[name] = content.getvalue()
        else:
            parent[key] = change
        members["model.json"] = json.dumps(document)

    rewrite(path, apply)


def slot(index, value):
    def change(array):
        array[index] = value
        return array

    return change


TOP = "model state distribution "
SHAPES = TOP + "cores shapes"
VALUES = TOP + "cores values"


@pytest.mark.parametrize(
    ("family", "route", "change", "message"),
    [
        (TTDensity, "version", 4, "version 4.*Upgrade"),
        (TTDensity, "format", "other", "format"),
        (TTDensity, "model", [1], "no fitted model"),
        (TTDensity, "model state", None, "no fitted model"),
        (TTDensity, "model state", {}, "lacks 'schema'"),
        (TTDensity, "model class", "load", "class 'load' is unknown"),
        (TTDensity, "model class", "TRDensity", "cannot hold this family"),
        (TTDensity, "model arguments", {"colour": 1}, "colour"),
        (TTDensity, "model state n_rows", 0, "n_rows"),
        (TTDensity, "model state generator", 3, "generator"),
        (TTDensity, "model state schema columns 1 levels", {"tuple": list("abc")}, "schema's"),
        (TTDensity, "model state schema columns 1 levels", {"tuple": list("aa")}, "differ"),
        (TTDensity, "model state schema columns 0 dtype storage", "object", "type is unknown"),
        (TTDensity, "model state schema backend", "os", "kind of table"),
        (TTDensity, "model state encoder columns 0 scale", 0, "scale"),
        (TTDensity, "model state encoder columns", {"tuple": {"range": [0, 10**17, 1]}}, "a list"),
        (TTDensity, TOP, {"Tree": {}}, "type 'Tree' is unknown"),
        (TTDensity, TOP, {"Train": {"colour": 1}}, "no field 'colour'"),
        (TTDensity, TOP + "cores", [], "Train.cores must be of type Cores"),
        (TTDensity, TOP + "cores n_start", 4, "shape"),
        (TTDensity, SHAPES, slot((0, COLUMN), 9), "each of its columns once"),
        (TTDensity, SHAPES, slot((0, COLUMN), -2), "out of range"),
        (TTDensity, SHAPES, slot((0, LEVELS), 10**9), "shape"),
        (TTDensity, SHAPES, slot((0, SOURCES), 3 + 2**62), "shape"),
        (TTDensity, SHAPES, lambda a: a[:, :4], "five entries"),
        (TTDensity, SHAPES, lambda a: a.astype("i4"), "int64"),
        (TTDensity, VALUES, lambda a: a[:-1], "shape"),
        (TTDensity, VALUES, slot(3, 2.0), "sum to 1"),
        (TTDensity, VALUES, slot(-1, np.nan), "finite"),
        (TTDensity, VALUES, {"array": 0}, "used twice"),
        (TTDensity, VALUES, lambda a: a.astype("f4"), "float64"),
        (TTDensity, VALUES, lambda a: a.astype(object), "not plain"),
        (TTDensity, VALUES, slot(slice(3), [2.0, -1.0, 0.0]), "negative"),
        (TRDensity, SHAPES, slot((0, WEIGHTED), 0), "must be 1"),
        (CPDensity, VALUES, slot(9, 0.0), "positive"),
        (CPDensity, VALUES, slot(-1, 0.999), "sum to 1"),
        (CPDensity, SHAPES, slot((0, COLUMN), -1), "each of its columns once"),
        (GMMDensity, TOP + "columns", slot(1, 1), "each of its columns once"),
        (GMMDensity, TOP + "columns", lambda a: a[::-1], "in order"),
        (GMMDensity, TOP + "means", lambda a: a[:2], "shape"),
        (GMMDensity, TOP + "factors", lambda a: -a, "positive diagonal"),
        (GMMDensity, TOP + "factors", lambda a: a.mT, "lower triangular"),
        (Ensemble, TOP + "log_weights", lambda a: a * 2, "sum to 1"),
        (Ensemble, TOP + "members 1", 1, "members"),
        (Ensemble, TOP + "members 1 view splines 0 0", 1, "numeric columns"),
        (Ensemble, TOP + "members 1 view splines 0 0", 4, "numeric columns"),
        (Ensemble, TOP + "members 1 view splines 0 1 slopes", lambda a: -a, "must rise"),
        (Ensemble, TOP + "members 1 view splines 0 1 places", lambda a: a[1:], "shapes"),
        (Ensemble, TOP + "members 1 view", {"same": 5}, "out of range"),
    ],
)
def test_parts_that_disagree(family, route, change, message, path):
    fitted(family).save(path)
    edit(path, route, change)
    with pytest.raises(ValueError, match=f"as a tfde_em model: .*{message}"):
        load(path)


def test_sizes_that_are_only_claimed(path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, claim)
    fitted(CPDensity).save(path)
    rewrite(path, lambda members: members.update({"0.npy": header.getvalue() + bytes(8)}))
    with pytest.raises(ValueError, match="size 1 into shape"):
        load(path)
    rewrite(path, lambda members: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        load(path)


def test_a_damaged_version_1_file_passes_the_same_checks(path):
    for route, change, message in [
        ("cores 0 column", 9, "each of its columns once"),
        ("cores 1 values", slot(0, 0.7), "sum to 1"),
        ("cores 1 values", lambda a: a[:, :1], "shapes do not meet"),
        ("family", "tree", "unknown"),
    ]:
        path.write_bytes((SAVED / "version1" / "TTDensity.tfde").read_bytes())
        edit(path, TOP + route, change)
        with pytest.raises(ValueError, match=message):
            load(path)
