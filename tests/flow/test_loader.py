import json
import sys

import pytest

from callsheet.flow.faults import FlowError
from callsheet.flow.loader import load_file

HEAD = "flow: f\nnodes:\n  a:\n"
STEPS = "from callsheet.flow.steps import step\n@step\ndef who() -> str:\n    return {}\n"
CALLER = "flow: f\nmodules: [own_steps]\nnodes:\n  a: {call: who}\n"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def faults(path):
    with pytest.raises(FlowError) as caught:
        load_file(path)
    return caught.value.faults


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("[no, on, yes, Off]", ["no", "on", "yes", "Off"]),
        ("[2027-01-02, 12:30, 0x1F, '1_000', '007']", ["2027-01-02", "12:30", "0x1F", "1_000", "007"]),
        ("[true, null, ~, 0, -3, 0.5, 1e3]", [True, None, None, 0, -3, 0.5, 1000.0]),
        ("{404: gone, on: x, none: }", {"404": "gone", "on": "x", "none": None}),
        ("text # a comment", "text"),
        ("5 #seconds", 5),
        ("${input} #all of it", "${input}"),
        ("'Order #42'", "Order #42"),
        ("!!str 12", "12"),
        ("|\n  \n      a\n       \n      b", "\na\n \nb\n"),
        (">-\n  \n\n          \n      a\n      b", "\n\n\na b"),
        ("|\n      第一行\n      # two", "第一行\n# two\n"),
        (
            "[&d {x: 1, y: 2}, {y: 3, <<: *d}, {<<: [{x: 0}, *d]}]",
            [{"x": 1, "y": 2}, {"y": 3, "x": 1}, {"x": 0, "y": 2}],
        ),
    ],
)
def test_values(tmp_path, written, value):
    assert load_file(write(tmp_path / "f.yaml", f"{HEAD}    set: {written}\n")).spec["nodes"]["a"]["set"] == value


def test_the_way_a_file_is_saved_changes_no_hash(tmp_path):
    text = HEAD + "    set: |\n      é\n      b\n"
    document = {"nodes": {"a": {"set": "é\nb\n"}}, "flow": "f"}
    files = {
        "plain.yaml": text,
        "windows.yml": "\ufeff" + text.replace("\n", "\r\n"),
        "marked.yaml": f"# about\n---\n{text}...\n",
        "compact.json": json.dumps(document),
        "tabs.JSON": "\ufeff" + json.dumps(document, indent="\t", ensure_ascii=False),
    }
    assert len({load_file(write(tmp_path / name, content)).hash for name, content in files.items()}) == 1


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        (HEAD + "    set: 1\n  a:\n    set: 2\n", 5, "first used on line 3"),
        (HEAD + "\tset: 1\n", 4, "not tabs"),
        ("flow:\xa0f\nnodes: {}\n", 2, "plain space"),
        ("flow: f\nnodes：\n  a: {set: 1}\n", 2, "plain space or colon"),
        (HEAD + "    set: 007\n", 4, "leading zero"),
        (HEAD + "    set: {x: ${input}}\n", 4, "put quotes around ${...}"),
        (HEAD + "    set: [${input}]\n", 4, "put quotes around ${...}"),
        ("flow: f\ninput: {x: list[str]}\nnodes: {}\n", 2, "list[str]"),
        (HEAD + "    set: Order #42\n", 4, "' #'"),
        (HEAD + "    set: #general\n", 4, "' #'"),
        (HEAD + "    set: ${input} #${input}\n", 4, "' #'"),
        (HEAD + "    set: ${input == 'a # b'}\n", 4, "' #'"),
        (HEAD + "    set: 1\n    label: Step #1\n", 5, "' #'"),
        (HEAD + "    set: {text: Hello, world}\n", 4, "comma"),
        (HEAD + "    set: Note: this\n", 4, "holds ': '"),
        (HEAD + "    set: {{ input }}\n", 4, "${name}"),
        (HEAD + "    set: 'open\n  b:\n", 4, "quotes"),
        (HEAD + "    set: *missing\n", 4, "no anchor"),
        (HEAD + "    set: &loop [*loop]\n", 4, "no anchor"),
        (HEAD + "    set: !Ref x\n", 4, "tag"),
        (HEAD + "    set: \x00\n", 4, "U+0000"),
        (HEAD.encode() + "    set: é\n".encode("cp1252"), 4, "UTF-8"),
        (HEAD + "    set: 1\n---\nflow: g\n", 6, "one flow"),
        (HEAD + "    set:\n      x:\n        - ok\n        - ${inptu}\n", 7, "Did you mean 'input'?"),
        (HEAD + "    map: [1]\n", 3, "'do' is missing"),
        ("", 1, "not a flow"),
        pytest.param(HEAD + "    set: " + "[" * 5000, 4, "64 levels", id="deep"),
        pytest.param("#" * (2**20 + 1), None, "1 MiB", id="large"),
    ],
)
def test_yaml_faults(tmp_path, text, line, says):
    [fault] = faults(write(tmp_path / "f.yaml", text))
    assert (fault.file, fault.line) == (str(tmp_path / "f.yaml"), line)
    assert says in fault.message


def test_a_tight_comment_is_fine_where_no_text_can_be_meant(tmp_path):
    flow = load_file(write(tmp_path / "f.yaml", "flow: f #name\nnodes: #all\n  a:\n    sleep: 1m #rest\n"))
    assert flow.spec["nodes"] == {"a": {"sleep": 60}}


def test_aliases_cannot_expand_without_limit(tmp_path):
    levels = "".join(f"  l{i + 1}: &l{i + 1} [*l{i}, *l{i}, *l{i}]\n" for i in range(30))
    [fault] = faults(write(tmp_path / "f.yaml", f"flow: f\nshared:\n  l0: &l0 x\n{levels}"))
    assert "aliases add more than" in fault.message


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ('{"flow": "f",\n"nodes": {"a": {"set": [1,\n"${nope}"]}}}', 3, "nope"),
        ('{"flow": "f", "nodes": {},\n"flow": "g"}', 2, "duplicate key 'flow'"),
        ('{"flow": "f",\n// why\n"nodes": {}}', 2, "no comments"),
        pytest.param("[" * 5000, 1, "64 levels", id="deep"),
    ],
)
def test_json_faults(tmp_path, text, line, says):
    [fault] = faults(write(tmp_path / "f.json", text))
    assert fault.line == line
    assert says in fault.message


def test_a_missing_file_is_told_its_neighbour(tmp_path):
    write(tmp_path / "support.yaml", "")
    assert "Did you mean 'support.yaml'?" in faults(tmp_path / "suport.yaml")[0].message


def test_folders_keep_their_own_modules(tmp_path):
    for name in "ab":
        write(tmp_path / name / "own_names.py", f"NAME = {name!r}")
        write(tmp_path / name / "own_steps.py", "from own_names import NAME\n" + STEPS.format("NAME"))
        write(tmp_path / name / "f.yaml", CALLER)
    steps = [load_file(tmp_path / name / "f.yaml").steps["who"] for name in "abab"]
    assert [each.fn() for each in steps] == list("abab")
    assert steps[:2] == steps[2:]
    [fault] = faults(write(tmp_path / "c" / "f.yaml", CALLER))
    assert (fault.line, fault.message) == (
        2,
        "modules[0]: there is no module 'own_steps'. Put own_steps.py beside this file.",
    )


def test_the_apps_own_import_is_shared_and_never_replaced(tmp_path, monkeypatch):
    for name in "ab":
        write(tmp_path / name / "app_steps.py", STEPS.format(repr(name)))
        write(tmp_path / name / "f.yaml", CALLER.replace("own_steps", "app_steps"))
    monkeypatch.syspath_prepend(tmp_path / "a")
    module = __import__("app_steps")
    assert load_file(tmp_path / "b" / "f.yaml").steps["who"].fn() == "b"
    assert load_file(tmp_path / "a" / "f.yaml").steps["who"] is module.who
    assert sys.modules.pop("app_steps") is module


@pytest.mark.parametrize(
    ("code", "says"),
    [("import not_installed", "not_installed"), ("def (", "SyntaxError"), ("json.loads('{')", "JSONDecodeError")],
)
def test_an_import_error_points_at_the_users_line(tmp_path, code, says):
    module = write(tmp_path / "own_steps.py", f"import json\n{code}\n")
    [fault] = faults(write(tmp_path / "f.yaml", CALLER))
    assert (fault.file, fault.line) == (str(module), 2)
    assert says in fault.message


def test_two_modules_cannot_define_one_step_name(tmp_path):
    for name in ("own_steps", "more_steps"):
        write(tmp_path / f"{name}.py", STEPS.format(1))
    [fault] = faults(write(tmp_path / "f.yaml", CALLER.replace("own_steps", "own_steps, more_steps")))
    assert "two different steps are named 'who'" in fault.message


def test_sub_flows_are_found_by_name_by_path_or_in_a_module(tmp_path):
    for file in ("inner.yml", "lib/other.yaml"):
        write(tmp_path / file, "flow: inner\nnodes: {}\noutput: 1\n")
    write(
        tmp_path / "own_flows.py",
        "from callsheet.flow.define import define\n"
        "made = define({'flow': 'inner', 'nodes': {}, 'output': 1}, steps={})\n",
    )
    texts = (f"modules: [own_flows]\n{HEAD}    flow: {name}\n" for name in ("inner", "lib/other.yaml", "made"))
    flows = [load_file(write(tmp_path / "f.yaml", text)) for text in texts]
    assert len({flow.hash for flow in flows}) == 1
    assert flows[0].root.nodes["a"].output.source == 1


def test_a_sub_flows_fault_is_reported_once_in_its_own_file(tmp_path):
    inner = write(tmp_path / "inner.yaml", HEAD + "    sleep: never\n")
    [fault] = faults(write(tmp_path / "f.yaml", HEAD + "    flow: inner\n  b:\n    flow: inner\n"))
    assert (fault.file, fault.line) == (str(inner), 4)


def test_a_flow_cannot_contain_itself(tmp_path):
    write(tmp_path / "b.yaml", HEAD + "    flow: a\n")
    [fault] = faults(write(tmp_path / "a.yaml", HEAD + "    flow: b\n"))
    assert "a.yaml -> b.yaml -> a.yaml" in fault.message


def test_the_manuals_example_loads(tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "flows.md").read_text(encoding="utf-8")
    example = page.partition("```yaml\n")[2].partition("```")[0]
    assert load_file(write(tmp_path / "f.yaml", example)).root.needs == {"notes": (), "review": ("notes",)}


def test_a_flow_in_a_module_is_found_by_its_own_name(tmp_path):
    code = "from callsheet.flow.define import define\nmade = define({'flow': 'a-b', 'nodes': {}}, steps={})\n"
    write(tmp_path / "own_flows.py", code)
    flow = load_file(write(tmp_path / "f.yaml", f"modules: [own_flows]\n{HEAD}    flow: a-b\n"))
    assert list(flow.spec["flows"]) == ["a-b"]
