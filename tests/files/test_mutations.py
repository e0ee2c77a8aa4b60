"""Seeded damage to sound expressions, types and flows gives a fault or a result, and never a crash."""

import copy
import json
import random
import re

import jsonschema_rs
import pytest

from callsheet.flow.define import define
from callsheet.flow.faults import FlowError
from callsheet.flow.json_schema import flow_schema
from tests.files.parsers import TARGETS, TYPE_TEXTS, WORDS, read_type
from tests.support.documents import STEPS

ODD = [None, True, 0, -1, 2, 0.5, 1e300, "", "a", "1s", "${input}", "${", [], ["a"], [[]], [None], {}, {"a": {}}]
ODD += [{"set": 1}, [{"set": 1}], "#", "string"]


def damaged_text(text, chance):
    pieces = re.findall(r"\w+|\W", text)
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(len(pieces))
        pieces[place : place + chance.randint(0, 2)] = [chance.choice(chance.choice([WORDS, pieces]))]
    return "".join(pieces)


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged_tree(text, chance):
    document = json.loads(text)
    everywhere = list(places(document))
    (parent, key), (other, other_key) = chance.choice(everywhere), chance.choice(everywhere)
    if chance.random() < 0.3 and isinstance(parent, dict) and isinstance(other, dict):
        key = other_key
    parent[key] = copy.deepcopy(chance.choice([other[other_key], chance.choice(ODD)]))
    return document


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "count"), [("expression", 1000), ("type", 1000), ("yaml", 60), ("json", 300)])
def test_damaged_text(name, count):
    read, samples = TARGETS[name]
    chance = random.Random(1)
    for _ in range(count):
        read(damaged_text(chance.choice(samples), chance))


def test_damaged_json_schemas():
    chance = random.Random(1)
    for _ in range(500):
        read_type(json.dumps(damaged_tree(TYPE_TEXTS[-1], chance)))


def test_the_editors_schema_admits_whatever_the_checker_does():
    validator, chance, passed = jsonschema_rs.validator_for(flow_schema()), random.Random(1), 0
    for _ in range(400):
        document = damaged_tree(chance.choice(TARGETS["json"][1]), chance)
        try:
            assert define(copy.deepcopy(document), steps=STEPS).root
        except FlowError:
            continue
        validator.validate(document)
        passed += 1
    assert passed > 20


def test_damaged_lines():
    odd = ["", "|", ">-", "|9", "|\n \x85   a", "*a", "&a", "!x", "? ", "<<", "---", "%TAG", "\t", "1.50", "[", "'"]
    read, samples = TARGETS["yaml"]
    chance = random.Random(1)
    for _ in range(100):
        lines = chance.choice(samples).split("\n")
        place = chance.randrange(len(lines))
        lines[place : place + 1] = [
            f"{lines[place].partition(':')[0]}: {chance.choice(odd)}",
            " " * chance.randrange(9),
        ]
        read("\n".join(lines))
