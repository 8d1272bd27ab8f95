"""How the quickstart reads a user's file. test_examples.py runs it from start to end."""

import csv
import runpy
from pathlib import Path

import pandas as pd
import pytest

QUICKSTART = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "quickstart.py"))
TABLE = pd.DataFrame(
    {
        "code": ["0007", "0120", "4000"],
        "town name": ["Zürich", "Århus, DK", None],
        "size": [1.5, None, -0.25],
        "count": [0, 10, 3],
    }
)


def read(path, *arguments):
    """The table, or the message that the user would see."""
    try:
        return QUICKSTART["read"](QUICKSTART["parse"]([str(path), *arguments]))
    except (ValueError, csv.Error, Warning) as error:
        return QUICKSTART["explain"](error)


@pytest.mark.parametrize(
    ("written", "arguments"),
    [
        ({}, []),
        ({"sep": ";"}, []),
        ({"sep": "\t"}, []),
        ({"sep": "\t"}, ["--sep", r"\t"]),
        ({"sep": ";", "decimal": ","}, ["--decimal", ","]),
        ({"encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL}, []),
        ({"encoding": "cp1252"}, ["--encoding", "cp1252"]),
        ({"encoding": "utf-16", "sep": "\t"}, ["--encoding", "utf-16"]),
        ({"index": True}, []),
        ({"na_rep": "?"}, ["--na", "?"]),
    ],
)
def test_each_way_to_save_a_table_gives_it_back(written, arguments, tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv", **{"index": False} | written)
    pd.testing.assert_frame_equal(read(tmp_path / "rows.csv", *arguments), TABLE)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_names_the_option(encoding, tmp_path):
    table = TABLE.drop(columns="town name") if encoding == "utf-16-le" else TABLE
    table.to_csv(tmp_path / "rows.csv", index=False, encoding=encoding)
    assert "Pass --encoding" in read(tmp_path / "rows.csv")


@pytest.mark.parametrize("top", ["Survey,,,", "sep=,", "Survey of 2024", "Report", "Survey, 2024"])
def test_a_line_above_the_header_is_named(top, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(f"{top}\n{TABLE.to_csv(index=False)}", encoding="utf-8", newline="")
    assert "--skip for a title or a sep= line" in read(path)
    pd.testing.assert_frame_equal(read(path, "--skip", "1"), TABLE)


def test_a_single_column_is_not_split_silently(tmp_path):
    (tmp_path / "rows.csv").write_text("price\n1.5\n2.5\n")
    assert "single column" in read(tmp_path / "rows.csv")
    assert read(tmp_path / "rows.csv", "--sep", ",")["price"].tolist() == [1.5, 2.5]
