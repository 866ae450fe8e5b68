"""Runs each page's `console` and `python` blocks in order, in an empty folder.

A `yaml` or `hlo` block whose first line is a comment with a file name is saved under that name. A
command that is meant to fail ends with a comment such as `# exits with 1`.
"""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from support.cli import command
from support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def page_id(page):
    return str(page.relative_to(ROOT))


def has_examples(page):
    return any(kind in ("console", "python") for kind, _ in BLOCK.findall(page.read_text()))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=page_id)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for kind, text in BLOCK.findall(page.read_text()):
        if kind == "python":
            exec(text, names)
        elif kind == "console":
            for line in re.findall(r"^\$ (.*)", text.replace("\\\n", ""), re.M):
                program, *arguments = shlex.split(line, comments=True)
                assert program == "hlosim", line
                expected = re.search(r"# exits with (\d)", line)
                ran = command(*arguments)
                assert ran.code == (int(expected[1]) if expected else 0), f"{line}\n{ran.err}"
        elif name := re.match(r"(?:#|//) ([\w.-]+\.\w+)\n", text):
            Path(name[1]).write_text(text[name.end() :])


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)(#[^)]*)?\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor[1:] in {re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles}


def test_the_pass_reference_is_up_to_date():
    generator = runpy.run_path(ROOT / "docs" / "passes" / "generate.py")
    written = (ROOT / "docs" / "passes" / "reference.md").read_text()
    assert written == generator["page"](), "run: make docs"
