"""The table that summaries print as."""

import pickle
from xml.etree import ElementTree

import numpy as np

from tfde_em.analysis.summary import Summary, format_value

ROWS = {"a": {"size": 0.123456, "note": "x\ny"}, 7: {"size": 123456.7, "on": np.datetime64("2020")}}


def test_it_reads_as_a_mapping_and_prints_as_a_table():
    summary = pickle.loads(pickle.dumps(Summary(ROWS, "Title")))
    assert dict(summary) == ROWS
    assert str(summary).splitlines() == [
        "Title",
        "     size  note          on",
        "a  0.1235  x\\ny",
        "7  123457        2020-01-01",
    ]


def test_as_a_frame_it_keeps_every_cell_and_its_type():
    frame = Summary(ROWS).to_frame()
    assert list(frame.index) == ["a", 7] and list(frame) == ["size", "note", "on"]
    assert frame["size"].tolist() == [0.123456, 123456.7] and frame["on"][7].year == 2020
    assert frame.isna().to_numpy().tolist() == [[False, False, True], [False, True, False]]


def test_short_and_negative_durations_stay_legible():
    assert format_value(np.timedelta64(-90, "s")) == "-0:01:30"
    assert format_value(np.timedelta64(12, "ns")) == "12 nanoseconds"


def test_users_text_stays_text_in_a_notebook():
    text = "<b>&amp;</td>"
    table = ElementTree.fromstring(Summary({text: {text: text}}, text)._repr_html_())
    assert list(table.itertext()) == [text] * 4
