"""Every public name is documented, its example runs, and the API page is current."""

import doctest
import inspect

import matplotlib.pyplot as plt
import pytest
from write_api import PAGE, entries, page, public_members, public_names, sections

DOCUMENTED = {name: value for name, value in public_names().items() if callable(value)} | {
    f"{owners[0]}.{name}": member for (name, member), owners in public_members().items()
}
EXAMPLES = [name for name, value in DOCUMENTED.items() if "Examples" in sections(value)]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
MAIN_QUERIES = ("sample", "impute", "quantile", "probability", "condition", "marginal", "draws")
# Users get these from other calls, and never construct them.
RESULTS = ("TableDistribution", "datasets.Splits")


def faults(name, documented):
    parts = sections(documented)
    if not parts[""]:
        yield "has no summary"
    if not callable(documented):
        return
    wants_example = inspect.isclass(documented) or name.rpartition(".")[2] in MAIN_QUERIES
    if wants_example and ">>>" not in parts.get("Examples", ""):
        yield "has no example"
    signature = inspect.signature(documented)
    described = {
        parameter.strip(" *\\")
        for names, _, _ in entries(parts.get("Parameters", ""))
        for parameter in names.split(",")
    }
    if name not in RESULTS and (wrong := described ^ (set(signature.parameters) - {"self"})):
        yield f"differs from its Parameters in {sorted(wrong)}"
    returns = inspect.isfunction(documented) and signature.return_annotation is not None
    if returns and "Returns" not in parts:
        yield "does not say what it returns"


def test_every_public_name_has_numpydoc():
    found = [f"{name} {fault}" for name in DOCUMENTED for fault in faults(name, DOCUMENTED[name])]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_by_itself(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    text = sections(DOCUMENTED[name])["Examples"]
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=FLAGS)
    report = []
    failed = runner.run(example, out=report.append).failed
    plt.close("all")
    assert not failed, "".join(report)


def test_the_reference_is_current():
    assert PAGE.read_text("utf-8") == page(), "Run: python docs/write_api.py"
