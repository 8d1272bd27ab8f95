"""Models that this and earlier releases saved give the answers that they gave then."""

import json
from pathlib import Path

import pytest
import write_applications
from numpy.testing import assert_allclose
from write_defaults import answers, read_rows

import tfde_em
from tfde_em.io.archive import VERSION

FILES = sorted(Path(__file__).parent.glob("*/defaults/*.tfde"))
APPLICATIONS = sorted(Path(__file__).parent.glob("*/applications/*.tfde"))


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


@pytest.mark.parametrize("file", APPLICATIONS, ids=lambda file: f"{file.parts[-3]}-{file.stem}")
def test_a_saved_application_gives_its_answers(file):
    expected = json.loads(file.with_suffix(".json").read_text())
    numbers, tolerance, words = write_applications.answers(
        file.stem, tfde_em.load(file), file.parent
    )
    assert_allclose(numbers, expected["numbers"], rtol=1e-4, atol=tolerance)
    assert words == expected["words"]


def test_every_class_has_a_file_of_the_current_version():
    classes = {name for name in tfde_em.__all__ if hasattr(getattr(tfde_em, name), "save")}
    files = (Path(__file__).parent / f"version{VERSION}").rglob("*.tfde")
    assert {type(tfde_em.load(file)).__name__ for file in files} == classes | {"TableDistribution"}
