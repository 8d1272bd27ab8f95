"""Tables of no rows, tables that lack columns, and cells that are not single values."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tfde_em import (
    BayesClassifier,
    Clusterer,
    CPDensity,
    Imputer,
    OutlierDetector,
    Synthesizer,
)

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=120),
        "count": RNG.poisson(9, 120),
        "kind": RNG.choice(["a", "b"], 120),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(90, size=120), "D"),
    }
)
TABLES = {
    "pandas": TABLE,
    "polars": pl.from_pandas(TABLE),
    "arrow": pa.table(TABLE),
    "objects": TABLE.to_numpy(),
}
QUERIES = {
    CPDensity: [
        *("score_samples", "score_cells", "surprise", "impute", "predict", "predict_proba"),
        lambda model, X: model.impute(X, "sample"),
        lambda model, X: model.quantile(X, model.columns_[3], [0.1, 0.9]),
        lambda model, X: model.cdf(X, model.columns_[0]),
        lambda model, X: model.probabilities(X, model.columns_[2]),
        lambda model, X: model.probability({model.columns_[0]: (0, None)}, X),
    ],
    Imputer: [
        "transform",
        lambda model, X: model.draws(X, 2)[1],
        lambda model, X: model.intervals(X)[1],
    ],
    OutlierDetector: [
        *("score_samples", "decision_function", "predict", "surprise", "blame"),
        lambda model, X: model.blame(X, 2),
    ],
    BayesClassifier: ["predict", "predict_proba"],
    Clusterer: ["predict", "predict_proba"],
}


@cache
def fitted(cls, kind="pandas"):
    model = CPDensity(2) if cls is CPDensity else cls(density=CPDensity(2))
    labels = [TABLE["x"] > 0] if cls is BayesClassifier else []
    return model.set_params(random_state=0).fit(TABLES[kind], *labels)


def types_of(answer):
    if isinstance(answer, pd.DataFrame):
        return answer.dtypes.to_dict()
    return answer.dtype if isinstance(answer, np.ndarray) else answer.schema


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("cls", QUERIES)
def test_no_rows_give_an_empty_answer_of_the_usual_kind(cls, kind):
    model, table = fitted(cls, kind), TABLES[kind]
    for query in QUERIES[cls]:
        ask = getattr(cls, query) if isinstance(query, str) else query
        if (cls, kind, query) == (CPDensity, "objects", "score_samples"):
            continue  # an array of no rows is refused there, as in scikit-learn
        usual, empty = ask(model, table[:5]), ask(model, table[:0])
        assert type(empty) is type(usual) and types_of(empty) == types_of(usual)
        assert empty.shape == (0, *usual.shape[1:])


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "array"])
def test_no_rows_of_floats(kind):
    frame = TABLE[["x"]].assign(y=TABLE["x"] ** 2)
    convert = {"polars": pl.from_pandas, "arrow": pa.table, "array": np.array}.get(
        kind, pd.DataFrame
    )
    model, empty = CPDensity(1).fit(convert(frame)), convert(frame[:0])
    for answer in (model.impute(empty), model.surprise(empty)):
        assert type(answer) is type(empty) and answer.shape == (0, 2)


def test_what_needs_rows_refuses_a_table_of_none():
    model, empty = fitted(CPDensity), TABLE[:0]
    for ask in (
        CPDensity().fit,
        CPDensity().partial_fit,
        Synthesizer().fit,
        model.score,
        model.bic,
        lambda X: model.score(X, sample_weight=[]),
        lambda X: model.drift(X, TABLE),
        lambda X: model.drift(TABLE, X),
        lambda X: fitted(BayesClassifier).score(X, []),
        fitted(Synthesizer).report,
    ):
        with pytest.raises(ValueError, match="no rows"):
            ask(empty)


def test_a_frame_that_lacks_columns_is_told_how_to_ask():
    model, rows = fitted(CPDensity), TABLE[["x", "kind"]][:3]
    with pytest.raises(ValueError, match=r"lacks \['count', 'day'\].*reindex.*`marginal`.*dict"):
        model.score_samples(rows)
    expected = [model.score_samples(row)[0] for row in rows.to_dict("records")]
    padded = rows.reindex(columns=model.feature_names_in_)
    assert model.score_samples(padded) == pytest.approx(expected, abs=1e-5)
    assert model.marginal(list(rows)).score_samples(rows) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "row", [{"count": (3, 9)}, {"count": [3, 9]}, {"kind": ("a", "b")}, {"day": ("2024-02", None)}]
)
@pytest.mark.parametrize("wrap", [dict, pd.Series, lambda row: TABLE[:1].assign(**nested(row))])
def test_a_range_in_a_row_points_to_condition(row, wrap):
    model = fitted(CPDensity)
    for ask in (lambda X: model.probability({"x": (0, None)}, X), model.impute):
        with pytest.raises(ValueError, match=f"model.condition\\({{{next(iter(row))!r}"):
            ask(wrap(row))


def nested(row):
    return {name: [cell] for name, cell in row.items()}


class Meters(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.float64(), "tests.meters")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls()


@pytest.mark.parametrize("in_pandas", [False, True])
@pytest.mark.parametrize("in_lists", [False, True])
def test_an_arrow_extension_type_is_left_out(in_pandas, in_lists):
    column = pa.ExtensionArray.from_storage(Meters(), pa.array(np.arange(120.0)))
    column = pa.ListArray.from_arrays(np.arange(121), column) if in_lists else column
    table = pa.table({"x": [None, *TABLE["x"][1:]], "length": column})
    if in_pandas:
        table = TABLE[["x"]].shift().assign(length=pd.arrays.ArrowExtensionArray(column))
    with pytest.warns(UserWarning, match="'length' .a type that cannot be modelled"):
        model = CPDensity(1).fit(table)
    filled = model.impute(table)
    assert filled["length"].equals(table["length"])
    assert np.isfinite(np.array(filled["x"])).all()
