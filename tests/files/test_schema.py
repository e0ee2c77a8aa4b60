import json
import re
from pathlib import Path

import jsonschema_rs
import pytest

from callsheet.flow import json_schema
from callsheet.flow.checker.keys import Key
from callsheet.flow.documents import SUFFIXES, read_document
from callsheet.flow.faults import FlowError
from callsheet.flow.json_schema_keys import KEYS
from tests.support.documents import defined, faults

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def validator():
    return jsonschema_rs.validator_for(json_schema.flow_schema())


def test_every_flow_file_in_the_repository_is_valid(validator):
    files = [file for top in ("src", "tests", "examples", "deploy", "bench") for file in (ROOT / top).rglob("*")]
    texts = {file: file.read_text(encoding="utf-8") for file in files if file.suffix in SUFFIXES}
    flows = [file for file, text in texts.items() if re.search(r'^(nodes| {0,2}"nodes"):', text, re.MULTILINE)]
    assert len(flows) >= 9
    for file in flows:
        validator.validate(read_document(file)[0])


@pytest.mark.parametrize(
    "node",
    [
        {},
        {"cal": "shout"},
        {"set": 1, "sleep": 1},
        {"set": 1, "retry": 2},
        {"map": [1]},
        {"agent": {"instruction": "x"}},
        {"loop": {"max": 0}, "do": {"set": 1}},
        {"approval": {"levels": [{"approver": "a"}]}},
        {"race": [{"set": 1, "when": "yes"}]},
    ],
)
def test_editors_mark_what_the_checker_refuses(validator, node):
    assert not validator.is_valid({"flow": "f", "nodes": {"a": node}})
    with pytest.raises(FlowError):
        defined({"a": node})


def test_the_choices_are_the_checkers():
    nodes = {
        "on_failure": {"set": 1, "on_failure": "?"},
        "on_max": {"loop": {"max": 1, "on_max": "?"}, "do": {"set": 1}},
        "on_reject": {"approval": {"on_reject": "?"}},
        "method": {"http": {"resource": "r", "path": "/", "method": "?"}},
    }
    for key, node in nodes.items():
        choices = KEYS[key][0].get("anyOf", KEYS[key])[0]["enum"]
        assert f"one of {', '.join(choices)}, got" in faults({"a": node})[0]


def test_a_new_key_cannot_be_left_undescribed(monkeypatch):
    monkeypatch.setitem(json_schema.shape.COMMON, "novel", Key(lambda value, site: value))
    with pytest.raises(KeyError, match="novel"):
        json_schema.flow_schema()


def test_the_starter_points_editors_at_the_printed_schema(cli):
    assert cli("init").status == 0
    name = re.match(r"# yaml-language-server: \$schema=(\S+)", Path("flow.yaml").read_text())[1]
    printed = cli("schema").json
    assert json.loads(Path(name).read_text()) == printed
    assert printed["definitions"]["node"]["properties"]["concurrency"]["default"] == 32
    jsonschema_rs.meta.validate(printed)
