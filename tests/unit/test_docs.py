"""The manual's links lead somewhere, and its commands are ones that the program takes."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import pytest

from sfc_nfp.cli.main import whole_parser

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```.*?\n(.*?)^```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles}


@pytest.fixture(scope="module")
def parser():
    return whole_parser()


@each_page
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_page_is_linked():
    text = "".join(page.read_text() for page in PAGES)
    assert [page.name for page in PAGES[1:] if not re.search(rf"[(/]{page.name}[#)]", text)] == []


@each_page
def test_commands(page, parser):
    blocks = "".join(BLOCK.findall(page.read_text())).replace("\\\n", "")
    for line in re.findall(r"^(?:\$ |sudo )*(?:\.venv/bin/)?sfc-nfp (.*)", blocks, re.MULTILINE):
        words = shlex.split(line, comments=True)
        parser.parse_args([*takewhile(lambda word: word not in ("|", ">", "&", "&&"), words)])
