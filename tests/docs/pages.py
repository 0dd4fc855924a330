"""The README and the pages under docs/, as blocks, spans of code and links."""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.process import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int
    # What the comment before it says, as in <!-- test: emulated -->.
    how: str


def name(page):
    return str(page.relative_to(ROOT))


def blocks(page, language=None):
    tokens, found = _tokens(page), []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in ("fence", "code_block"):
            marked = before and re.fullmatch(r"\s*<!-- test: (.*) -->\s*", before.content)
            how = marked[1] if marked else ""
            found.append(Block(token.info.strip(), token.content, token.map[0] + 1, how))
    return [block for block in found if language in (None, block.language)]


def spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    """The file and the anchor of each link or image that stays in the project."""
    addresses = (token.attrGet("href") or token.attrGet("src") for token in _inline(page))
    parts = (each.partition("#") for each in addresses if each and ":" not in each)
    return [(page.parent / file if file else page, anchor) for file, _, anchor in parts]


def anchors(page):
    tokens = _tokens(page)
    titles = (tokens[i + 1].content for i, each in enumerate(tokens) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def _tokens(page: Path):
    return MarkdownIt().enable("table").parse(page.read_text())


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]
