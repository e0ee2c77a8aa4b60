"""The manual's pages, and their code blocks."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS, ROOT / "bench" / "README.md"]


@dataclass
class Block:
    language: str
    text: str
    where: str


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(name):
    return (ROOT / name).read_text(encoding="utf-8")


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(text_of(page))


def blocks(page):
    code = (token for token in tokens(page) if token.type in ("fence", "code_block"))
    return [Block(token.info, token.content, f"{name_of(page)}:{token.map[0] + 1}") for token in code]
