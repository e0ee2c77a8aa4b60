import re
import subprocess
import sys

SAMPLE = '''
from typing import assert_type
from pydantic import BaseModel
import callsheet as cs

class Kind(BaseModel):
    departments: list[str]

@cs.step(idempotent=True)
async def classify(text: str) -> Kind:
    return Kind(departments=[text])

@cs.step
def count(text: str) -> int:
    return len(text)

@cs.agent(model="small")
def write(counts: list[int]) -> str:
    """Write."""
    raise NotImplementedError

@cs.flow
def ticket(text: str) -> int:
    kind = classify.options(review_if=lambda r: cs.len(r.departments) > 1)(text)
    counts = cs.map(kind.departments, count.optional())
    assert_type(counts, list[int | None])
    assert_type(cs.or_(counts[0], 0), int)
    assert_type(cs.branch((text == "", lambda: count(text))), int | None)
    assert_type(cs.wait("paid", returns=Kind), Kind)
    write(counts)  # wrong
    count(kind)  # wrong
    count(kind.department)  # wrong
    count.options(retries=1)(text)  # wrong
    cs.map([1], count)  # wrong
    cs.mpa([1], count)  # wrong
    return count(cs.approval(write(cs.present(counts))).value)

assert_type(ticket.run({"text": "a"}), int)
'''


def test_mypy_checks_the_wiring(tmp_path, pytestconfig):
    (sample := tmp_path / "sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "mypy", "--strict", sample]
    # At the root, it has the cache that the check of the source has left.
    report = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(SAMPLE.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(number) for number in re.findall(r"sample\.py:(\d+): error", report)} == wrong, report
