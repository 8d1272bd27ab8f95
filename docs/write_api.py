"""Write docs/reference/api.md from the public docstrings: `python docs/write_api.py`."""

import inspect
import re
import textwrap
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import tfde_em
from tfde_em.estimators.queries import TableDistribution

PAGE = Path(__file__).parent / "reference" / "api.md"
INTRODUCTION = """# API reference

`python docs/write_api.py` writes this page from the docstrings. A method or attribute that several
classes share is listed once, after the classes. A method that takes a table raises `ValueError`
if its columns are not those of the fit, or a cell is infinite."""
LISTS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns", "See Also")


def public_names():
    """The public classes, functions and constants, by the names under which users find them."""
    names = {name: getattr(tfde_em, name) for name in tfde_em.__all__}
    names["TableDistribution"] = TableDistribution
    for package in ("plot", "datasets"):
        module = getattr(tfde_em, package)
        names |= {f"{package}.{name}": getattr(module, name) for name in module.__all__}
    return names


def public_members():
    """For each method and property, as (name, member), the public classes that have it."""
    owners = defaultdict(list)
    for title, cls in public_names().items():
        for name in dir(cls) if inspect.isclass(cls) else ():
            member = inspect.getattr_static(cls, name)
            ours = inspect.isfunction(member) or isinstance(member, property | cached_property)
            if ours and not name.startswith("_"):
                owners[name, member].append(title)
    return owners


def sections(documented):
    """A numpydoc docstring by heading. The summary's heading is empty."""
    parts = re.split(r"^([A-Z][\w ]*)\n-{3,}\n", inspect.getdoc(documented) or "", flags=re.M)
    pairs = zip(["", *parts[1::2]], parts[::2], strict=True)
    return {heading: text.strip("\n") for heading, text in pairs}


def entries(section):
    """The (name, type, meaning) of each entry in a section such as Parameters."""
    found = []
    for entry in filter(None, re.split(r"\n+(?=\S)", section)):
        head, _, meaning = entry.partition("\n")
        name, _, kind = head.partition(" : ")
        found.append((name, kind, " ".join(meaning.split())))
    return found


def signature(function):
    parameters = inspect.signature(function).parameters
    bare = [p.replace(annotation=p.empty) for name, p in parameters.items() if name != "self"]
    return str(inspect.Signature(bare))


def bullets(title, section, first_seen):
    """A section's entries. Those that an earlier class spelled out are only named."""
    lines, repeated = [], defaultdict(list)
    for entry in entries(section):
        name, kind, meaning = entry
        first = first_seen.setdefault(entry, title)
        if first == title:
            head = f"- `{name}` ({kind})" if kind else f"- {name}"
            lines.append(f"{head}: {meaning}" if meaning else head)
        else:
            repeated[first].append(f"`{name}`")
    lines += [f"- {', '.join(names)}: as for `{first}`" for first, names in repeated.items()]
    return "\n".join(lines)


def describe(level, title, documented, first_seen):
    """The paragraphs on one name."""
    if isinstance(documented, tuple):
        return [f"{level} `{title}`", f"`{documented!r}`"]
    paragraphs = [f"{level} `{title}`"]
    if callable(documented):
        paragraphs.append(f"`{title}{signature(documented)}`")
    for heading, text in sections(documented).items():
        if heading == "Examples":
            paragraphs.append(f"```pycon\n{textwrap.dedent(text)}\n```")
        elif heading in LISTS:
            shared = inspect.isclass(documented) and heading in ("Parameters", "Attributes")
            listed = bullets(title, text, first_seen if shared else {})
            paragraphs.append(f"**{heading}**\n{listed}")
        else:
            paragraphs.append(text)
    return paragraphs


def describe_members(members):
    """Plain properties in one list, then the rest."""
    listed, paragraphs = [], []
    for name, member in members:
        parts = sections(member)
        if callable(member) or len(parts) > 1:
            paragraphs += describe("###", name, member, {})
        else:
            listed.append(f"- `{name}`: {' '.join(parts[''].split())}")
    return ["\n".join(["**Properties**", *listed]), *paragraphs] if listed else paragraphs


def page():
    groups = defaultdict(list)
    for member, owners in public_members().items():
        groups[tuple(owners)].append(member)
    names, paragraphs, first_seen = public_names(), [INTRODUCTION], {}
    classes = [title for title in names if "." not in title and inspect.isclass(names[title])]
    for title in classes:
        paragraphs += describe("##", title, names[title], first_seen)
        paragraphs += describe_members(groups[title,])
    for owners in sorted(groups, key=len, reverse=True):
        if len(owners) > 1:
            paragraphs.append(f"## Shared by {', '.join(owners)}")
            paragraphs += describe_members(groups[owners])
    for title in names:
        if title not in classes:
            paragraphs += describe("##", title, names[title], {})
    # Docstrings mark code with two backticks, and Markdown with one.
    return re.sub(r"(?<!`)``(?!`)", "`", "\n\n".join(paragraphs)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
