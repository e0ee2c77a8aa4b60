import re
import runpy
from pathlib import Path


def test_the_examples_in_the_manual_pass(harness, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text(encoding="utf-8")
    module = tmp_path / "examples.py"
    module.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    examples = runpy.run_path(str(module))
    examples["test_a_refund_is_paid_once"](harness)
    examples["test_no_crash_pays_twice"]()
    assert len(harness.calls) == 2
