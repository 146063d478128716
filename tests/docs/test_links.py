"""Every relative link in the Markdown files resolves, and every generated block is up to date."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from cogapp import Cog

from support import ROOT

SOURCE_DIRECTORIES = ("docs", "examples", "fuzz", "properties", "reference", "spec", "tests")
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for path in (
        *ROOT.glob("*.md"),
        *(path for name in SOURCE_DIRECTORIES for path in (ROOT / name).rglob("*.md")),
    )
    if not any(part == "node_modules" or part[0] == "." for part in path.relative_to(ROOT).parts)
)
# tests/models/test_model_pages.py runs cog on these.
MODEL_PAGES = {
    "docs/specification-gaps.md",
    "docs/invariants.md",
    "docs/proofs.md",
    "docs/model-checking.md",
}
COG_PAGES = [
    page
    for page in PAGES
    if page not in MODEL_PAGES and "[[[cog" in (ROOT / page).read_text("utf-8")
]

FENCED_BLOCK = re.compile(r"^ *(`{3,}).*?^ *\1", re.DOTALL | re.MULTILINE)
CODE_SPAN = re.compile(r"`[^`\n]*`")
LINK_DESTINATION = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"^#{1,6} +(.+)", re.MULTILINE)
HTML_ANCHOR = re.compile(r'<a id="([^"]+)">')


def read_prose(path):
    """Return the Markdown file at `path` without its fenced code blocks."""
    return FENCED_BLOCK.sub("", path.read_text("utf-8"))


def get_slug(heading):
    """Return the anchor that GitHub derives from the Markdown text `heading`."""
    text = LINK_DESTINATION.sub("]", heading).strip().lower()
    return re.sub(r"[^\w\- ]", "", text).replace(" ", "-")


@cache
def get_anchors(path):
    """Return the anchors of the Markdown file at `path`, from its headings and its HTML."""
    prose = read_prose(path)
    slug_counts = Counter(map(get_slug, HEADING.findall(prose)))
    repeated = (f"{slug}-{n}" for slug, count in slug_counts.items() for n in range(1, count))
    return {*slug_counts, *repeated, *HTML_ANCHOR.findall(prose)}


def find_broken_links(path):
    """Return the relative links in the Markdown file at `path` that lack a file or an anchor."""
    broken_links = []
    for destination in LINK_DESTINATION.findall(CODE_SPAN.sub("", read_prose(path))):
        url = urlsplit(destination)
        if url.scheme:
            continue
        target = path.parent / unquote(url.path) if url.path else path
        needs_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (needs_anchor and url.fragment not in get_anchors(target)):
            broken_links.append(destination)
    return broken_links


def test_missing_files_and_anchors_are_found_and_code_is_ignored(tmp_path):
    (tmp_path / "other.md").write_text("# The `a.b` call\n## Twice\n## Twice\n```\n# Code\n```\n")
    valid = ["other.md#the-ab-call", "other.md#twice-1", "#own", "https://example.com/a.md"]
    broken = ["absent.md", "other.md#code", "other.md#twice-2", "#twice"]
    links = " ".join(f"[`text`]({destination})" for destination in valid + broken)
    (tmp_path / "page.md").write_text(
        f'<a id="own"></a>\n{links} `[a](span.md)`\n```\n[a](block.md)\n```\n'
    )
    assert find_broken_links(tmp_path / "page.md") == broken


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    assert find_broken_links(ROOT / page) == []


@pytest.mark.parametrize("page", COG_PAGES)
def test_cog_reproduces_the_generated_blocks(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / page).read_text("utf-8")
    assert Cog().process_string(text) == text, "run `make spec`"
