"""Links resolve, and the manual's lists match the code."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from msgspec import structs

import callsheet as cs
from callsheet.store.schema import MIGRATIONS
from tests.docs.pages import DOCS, PAGES, ROOT, name_of, text_of, tokens
from tests.docs.shell import parser
from tests.install.declared import EXTRAS, PACKAGE


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [unquote(link) for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """As GitHub makes them."""
    headings = (
        text for start, text in zip(tokens(page), tokens(page)[1:], strict=False) if start.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", heading.content.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    url = urlsplit(link)
    target = (page.parent / url.path).resolve() if url.path else page
    return url.scheme or (target.exists() and (not url.fragment or url.fragment in anchors(target)))


def absent(page, pattern, names):
    text = text_of(page)
    return [name for name in names if not re.search(pattern.format(re.escape(name)), text)]


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("examples/*/README.md"))], ids=name_of)
def test_links_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert absent("README.md", r"\| \[.*\]\({}\) \|", map(name_of, DOCS)) == []


def test_every_key_and_table_of_the_configuration_is_listed():
    names = (field.name.lstrip("_") for field in structs.fields(cs.Config))
    assert absent("docs/configuration.md", r"\n\| `\[?{}(\.NAME)?\]?` \|", names) == []


def test_every_command_is_listed():
    assert absent("docs/cli.md", "`{}[ `]", parser().commands) == []


def test_every_extra_is_listed():
    assert absent("docs/installing.md", r"\n\| [^|]*`{}`", EXTRAS) == []


def test_the_architecture_names_every_package_and_the_schemas_version():
    packages = (path.parent.name for path in PACKAGE.glob("*/__init__.py"))
    assert absent("docs/architecture.md", r"\n\| [^|]*`{}`", packages) == []
    assert f"The current version is {len(MIGRATIONS)}." in text_of("docs/architecture.md")


def test_no_page_tells_pip_to_look_our_name_up():
    assert [name_of(page) for page in PAGES if re.search(r"callsheet\[[\w,-]+\](?! @)", text_of(page))] == []
