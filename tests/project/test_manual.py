"""The README and the manual: their code runs and prints what they show, and their links work."""

import re

import pytest
from write_guides import PAGES, ROOT, examples, run

NUMBER = re.compile(r"(-?\d+(?:\.\d+)?)")
GUIDES = [page for page in PAGES if page.parent.name == "guides" and page.stem != "paper"]


def name(page):
    return str(page.relative_to(ROOT))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def agree(printed, shown):
    """The same words, and nearly the same numbers: another processor makes another fit."""
    found, expected = (NUMBER.split(" ".join(text.split())) for text in (printed, shown))
    if [part.strip() for part in found[::2]] != [part.strip() for part in expected[::2]]:
        return False
    return all(
        abs(float(one) - float(other))
        <= 0.1 * abs(float(other)) + 2.01 * 10 ** -len(other.partition(".")[2])
        for one, other in zip(found[1::2], expected[1::2], strict=True)
    )


def outline(text):
    """What random output keeps: its lines, and the start of the first."""
    lines = text.splitlines()
    return len(lines), lines[0].split()[:4]


def test_outputs_agree_only_in_their_words_and_rough_numbers():
    shown = "wage  520.0\nshare 0.30"
    assert agree("wage 531.2\nshare 0.28", shown)
    assert not agree("wage 620.0\nshare 0.30", shown)
    assert not agree("wage 520.0\nshare 0.40", shown)
    assert not agree("pay 520.0\nshare 0.30", shown)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=name)
def test_a_pages_code_prints_what_it_shows(page):
    for example, printed, figure in run(page):
        if example["varies"]:
            assert outline(printed) == outline(example["output"]), example["code"]
        elif example["output"] is not None:
            assert agree(printed, example["output"]), f"{example[0]}\nIt prints:\n{printed}"
        if page in GUIDES:
            assert bool(printed) == bool(example["output"]), example["code"]
            assert bool(figure) == bool(example["image"]), example["code"]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [name(page) for page in PAGES[1:] if f"({name(page)})" not in readme] == []
