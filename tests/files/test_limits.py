"""Each stated limit admits real use, refuses what is past it quickly, and is the one in the manual."""

import json
import os
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from callsheet.flow.faults import FlowError
from tests.files.limit_cases import CASES, names

ROOT = Path(__file__).parents[2]
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
CONSTANTS = {
    "Size of a flow file": "flow.documents:MAX_FILE_BYTES",
    "Values in a flow file": "flow.documents:MAX_VALUES",
    "Levels of nesting in a flow file": "flow.documents:MAX_NESTING",
    "Characters added by YAML aliases": "flow.yaml_documents:MAX_EXPANDED",
    "Levels of sub-flow files": "flow.loader:MAX_FLOW_NESTING",
    "Levels of nesting in a chain": "flow.loader:MAX_TOTAL_NESTING",
    "Faults or bad lines": "flow.faults:MAX_FAULTS",
    "Size of `callsheet.toml`": "config.file:MAX_FILE_BYTES",
    "Size of a file for": "cli.arguments:MAX_INPUT_FILE_BYTES",
    "Lines in a file": "cli.starting:MAX_LINES",
    "Size of one input": "flow.values:MAX_VALUE_BYTES",
    "Levels of nesting in a value": "flow.values:MAX_DEPTH",
    "Digits": "flow.values:MAX_DIGITS",
    "Years": "flow.durations:MAX_YEARS",
    "Characters in a run id": "flow.values:MAX_NAME",
    "Characters in the name of a user": "flow.values:MAX_NAME",
    "Characters in the name of a flow": "flow.values:MAX_NAME",
    "Levels of tasks": "flow.checker.sizes:MAX_LEVELS",
    "Bytes in a task's path": "flow.checker.sizes:MAX_PATH_BYTES",
    "Characters in an expression": "flow.expression_syntax:MAX_LENGTH",
    "Levels of nesting in an expression": "flow.expression_syntax:MAX_NESTING",
    "Operations": "flow.expression_operators:MAX_STEPS",
    "Subschemas": "flow.contract_cost:MAX_CHECKS",
    "Different patterns": "flow.contract_cost:MAX_PATTERNS",
    "Items in a map": "core.kinds.map:MAX_ITEMS",
    "Size of a plan": "core.teams.plans:MAX_PLAN_BYTES",
    "Characters in the name that a plan": "flow.teams:MAX_TASK_NAME",
    "Tasks of a team": "flow.team_compiler:MAX_TASKS",
    "Signals": "core.kinds.wait:MAX_WAITING_SIGNALS",
    "Approvers": "flow.nodes:MAX_SIGNERS",
    "Characters in a decision": "operations.handle:MAX_COMMENT",
    "Characters kept of an error": "executors.failures:MAX_MESSAGE",
    "Characters kept of its traceback": "executors.failures:MAX_TRACEBACK",
    "Size of an entry": "executors.memory:MAX_ENTRY_BYTES",
    "Characters in a key": "executors.memory:MAX_KEY",
    "Characters in a namespace": "flow.namespaces:MAX_LENGTH",
    "Results": "executors.memory:MAX_RESULTS",
    "Words": "executors.memory:MAX_STAGED_ROWS",
    "Size of an HTTP response": "config.resources:MAX_RESPONSE_BYTES",
    "Size of an artifact": "config.resources:MAX_ARTIFACT_BYTES",
    "Size of a request": "server.guard:MAX_BODY_BYTES",
    "Runs started": "server.api.runs:MAX_BATCH",
    "Characters in a request": "triggers.asking:MAX_CHARACTERS",
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap on memory")
    # Each thread's own malloc arena would reserve address space that is never used.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-m", "tests.files.limit_cases"]
    done = subprocess.run(command, cwd=tmp_path_factory.mktemp("limits"), env=environment, stdout=subprocess.PIPE)
    return {name: (message, seconds) for name, message, seconds in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize("name", CASES)
def test_real_use_passes_and_excess_is_refused(name, refusals):
    work, size, _, says = CASES[name]
    assert work(size)
    assert name in refusals, "the process broke its cap on memory or time, here or in an earlier case"
    message, seconds = refusals[name]
    assert says in message and seconds < 10


def test_a_misspelling_among_many_names_still_gets_its_hint():
    with pytest.raises(FlowError, match=r"unknown name 'nodd_(\d+)'. Did you mean 'node_\1'"):
        names(300, "nodd")


def test_the_manual_states_the_limits_in_the_code():
    lines = (ROOT / "docs/sizes.md").read_text(encoding="utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[2:4]] for line in lines if line.startswith("|")][2:]
    for (limit, value), (start, constant) in zip(rows, CONSTANTS.items(), strict=True):
        number, _, unit = value.partition(" ")
        assert limit.startswith(start)
        assert int(number.replace(",", "")) * UNITS[unit] == resolve_name(f"callsheet.{constant}"), limit
