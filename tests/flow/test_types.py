import datetime
import json
import re
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from callsheet.flow.contract import Contract
from callsheet.flow.types import TypeSpellingError, describe, parse_type, schema_of

DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
seeded = settings(derandomize=True, max_examples=200, deadline=None)


class Article(BaseModel):
    title: str
    tags: list[str] = Field(default_factory=list)


class Tree(BaseModel):
    article: Article
    children: list["Tree"] = []


def spellings():
    leaves = st.sampled_from(["str", "int", "float", "bool", "Article", "Tree", 'Literal["a", "b"]', "date"])
    forms = st.sampled_from(["list[{0}]", "dict[str, {0}]", "list[{0} | None]", "tuple[{0}, {1}]", "list[Any]"])
    return st.recursive(leaves, lambda parts: st.builds(str.format, forms, parts, parts), max_leaves=4)


@seeded
@given(spellings())
def test_a_spelling_gives_the_schema_of_the_annotation_and_survives_export(written):
    models = {"Article": Article, "Tree": Tree}
    schema = parse_type(written, models)
    assert parse_type({**DRAFT, **json.loads(json.dumps(schema))}, {}) == schema
    annotated = schema_of(eval(written, {**models, "Any": Any, "Literal": Literal, "date": datetime.date}))
    assert describe(schema) == describe(annotated)
    if written.count("Tree") < 2:
        assert json.dumps(schema) == json.dumps(annotated)


PIECES = [*"[]|,=(){}'\0\n -.", "list", "dict", "tuple", "Literal", "Optional", "str", "None", "1", "1e999", "..."]
KEYWORDS = ["$schema", "$ref", "$defs", "type", "items", "anyOf", "properties", "enum", "required", "dependencies"]
WRITTEN = st.recursive(
    st.lists(st.sampled_from(PIECES), max_size=7).map("".join) | st.sampled_from(["#", "string", 1, None, True]),
    lambda parts: st.lists(parts, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), parts, max_size=3),
    max_leaves=5,
)


@seeded
@given(WRITTEN, st.booleans())
def test_anything_written_is_a_usable_type_or_our_own_error(written, raw):
    try:
        schema = parse_type({**written, **DRAFT} if raw and isinstance(written, dict) else written, {})
    except TypeSpellingError as error:
        assert str(error)
    else:
        assert describe(schema)
        assert Contract(schema).compile().is_valid({}) in (True, False)


def test_a_mapping_of_fields():
    schema = parse_type({"title": "str", "note": "str | None", "n": "int = 5", "rows": [{"a": "Any"}]}, {})
    assert describe(schema) == "{title: str, note: str | None, n: int, rows: list[{a: Any}]}"
    assert Contract(schema).admit({"title": "t", "rows": []}, "input") == {
        "title": "t",
        "rows": [],
        "note": None,
        "n": 5,
    }


def test_titles_go_but_a_field_named_title_stays():
    assert schema_of(Article) == {
        "properties": {
            "title": {"type": "string"},
            "tags": {"default": [], "items": {"type": "string"}, "type": "array"},
        },
        "required": ["title"],
        "type": "object",
    }


def test_older_drafts_keep_their_meaning():
    number = {"minimum": 0, "exclusiveMinimum": True}
    written = {"items": [{"$ref": "#/definitions/n"}], "additionalItems": False, "definitions": {"n": number}}
    schema = parse_type({"$schema": "http://json-schema.org/draft-04/schema#", **written}, {})
    assert schema == {"items": False, "prefixItems": [{"exclusiveMinimum": 0}]}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("string", "Write str"),
        ({"a": "Articel"}, "field 'a': there is no type 'Articel'. Did you mean 'Article'?"),
        ("dict[str", "quotes"),
        ("dict[int, str]", "keys"),
        ("Literal[a]", "quotes"),
        ("int = 'a'", "the default should be int"),
        ("__import__('os')", "is not a type"),
        ("Opaque", "cannot be stored as JSON"),
        ({**DRAFT, "type": "strin"}, "not valid"),
        ({**DRAFT, "$ref": "#/$defs/x"}, "points at nothing"),
        ({**DRAFT, "anyOf": [{"$ref": "#"}]}, "defined as itself"),
    ],
)
def test_explains_bad_types(written, message):
    with pytest.raises(TypeSpellingError, match=re.escape(message)):
        parse_type(written, {"Article": Article, "Opaque": type("Opaque", (), {})})


def test_a_file_reference_is_not_read(tmp_path):
    (tmp_path / "type.json").write_text('{"type": "string"}')
    with pytest.raises(TypeSpellingError, match="nothing is ever fetched"):
        parse_type({**DRAFT, "$ref": (tmp_path / "type.json").as_uri()}, {})


def test_shared_definitions_do_not_blow_up():
    levels = {f"d{n}": {"prefixItems": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(30)}
    schema = parse_type({**DRAFT, "$ref": "#/$defs/d0", "$defs": {**levels, "d30": {"type": "string"}}}, {})
    assert len(json.dumps(schema)) < 100_000
