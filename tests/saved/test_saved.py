"""Default models that earlier releases saved give the answers that they gave then."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from write_defaults import answers, read_rows

import tfde_em

FILES = sorted(Path(__file__).parent.glob("*/defaults/*.tfde"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parts[-3]}-{file.stem}")
def test_a_saved_default_model_gives_its_answers(file, tmp_path):
    expected = json.loads(file.with_suffix(".json").read_text())
    opened = tfde_em.load(file)
    opened.save(tmp_path / "again")
    for model in (opened, tfde_em.load(tmp_path / "again")):
        found = answers(file.stem, model, read_rows(file.parent))
        assert found.keys() == expected.keys()
        for query, values in found.items():
            assert_allclose(values, expected[query], rtol=1e-4, atol=1e-4, err_msg=query)
