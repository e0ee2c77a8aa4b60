"""Files as people save them give the right value, or a message with the cause and the line."""

import json
from pathlib import Path

import pytest

from callsheet.config import Config, ConfigError
from callsheet.flow.faults import FlowError
from callsheet.flow.loader import load_file

YAML = """flow: 订单
input: {名字: str, 数量: int}
shared:
  基本: &基本 {单价: 2.5, 国家: no}
  本单: {<<: *基本, 日期: 2027-01-02, 时间: 12:30, on: 1e3}
nodes:
  合计:
    set: ${input.数量 * shared.本单.单价}
  问候:
    set: |
      你好，${input.名字}：
      谢谢
output: ["${合计}", "${问候}", "${shared.本单}"]
"""
ORDER = {"单价": 2.5, "国家": "no", "日期": "2027-01-02", "时间": "12:30", "on": 1000.0}
RESULT = [10.0, "你好，李：\n谢谢\n", ORDER]
INPUT = '{"名字": "李", "数量": 4}'
SAVED = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "padded": lambda text: f"\n\n{text}\n  \n".encode(),
}


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_the_same_result_however_the_files_were_saved(cli, save):
    write("f.yaml", save(f"# 注释\n{YAML}"))
    write("callsheet.toml", save('# 注释\ndb = "sqlite:///数据.db"\n[resources."商店"]\nconcurrency = 1_000\n'))
    write("one.json", save(json.dumps(json.loads(INPUT), indent=2, ensure_ascii=False)))
    write("many.jsonl", save(f"{INPUT}\n\n{INPUT}\n"))
    assert cli("run", "f.yaml", "--input", "@one.json", "--json").json["output"] == RESULT
    assert [run["output"] for run in cli("run", "f.yaml", "--inputs", "many.jsonl", "--json").lines] == [RESULT] * 2
    assert Path("数据.db").exists() and Config.load().limits("商店").concurrency == 1000


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_json_flow_is_the_same_version_as_its_yaml(save):
    text = json.dumps({"$schema": "flow.schema.json", "flow": "订单", "nodes": {"甲": {"set": 1e3}}}, indent=2)
    twin = load_file(write("f.yaml", "flow: 订单\nnodes: {甲: {set: 1e3}}"))
    assert load_file(write("f.json", save(text))).hash == twin.hash


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "gbk"])
@pytest.mark.parametrize("name", ["f.yaml", "f.json", "callsheet.toml", "one.json", "many.jsonl"])
def test_other_encodings_are_told_to_use_utf8(cli, name, encoding):
    files = {"f.yaml": YAML, "f.json": '{"flow": "订单", "nodes": {}}', "callsheet.toml": "# 注释\n"}
    for each, text in (files | {"one.json": INPUT, "many.jsonl": INPUT}).items():
        write(each, text.encode(encoding if each == name else "utf-8"))
    given = ("--inputs", name) if name == "many.jsonl" else ("--input", "@one.json")
    refused = cli("run", name if name == "f.json" else "f.yaml", *given)
    assert refused.status == 2 and name in refused.err and "as UTF-8" in refused.err


@pytest.mark.parametrize(
    ("written", "says"),
    [
        ("007", "leading zero"),
        ("+8613800000000", "lose its sign"),
        ("1_000", "drop each _"),
        ("12e45678", "too large"),
        ("“你好”", "curly quotes"),
        ("[张三，李四]", "U+FF0C"),
        ("{甲: 1，乙：2}", "U+FF0C"),
        ("{甲: 1，乙: 2}", "U+FF0C"),
        ("{甲：1}", "U+FF1A"),
        ("名字：张三", "U+FF1A"),
        ("\u3000名字: 张三", "U+3000"),
        ("名字:\xa0张三", "U+00A0"),
        (r'{a: 1, b: "\U00110000"}', "no character"),
        ("$｛input｝", "full-width"),
        ("${max(1，2)}", "U+FF0C"),
    ],
)
def test_yaml_that_could_be_misread_is_a_fault(written, says):
    with pytest.raises(FlowError) as caught:
        load_file(write("f.yaml", f"flow: f\nnodes: {{}}\noutput:\n  {written}\n"))
    [fault] = caught.value.faults
    assert says in fault.message and fault.line in ((3, 4) if written.startswith(("${", "{a")) else (4,))


def test_an_emoji_escaped_as_in_json_is_one_character():
    assert load_file(write("f.yaml", 'flow: f\nnodes: {}\noutput: "\\ud83d\\ude00"')).spec["output"] == "😀"


def test_chinese_prose_keeps_its_punctuation():
    text = 'flow: f\nnodes: {}\noutput:\n  a: 注意：他说“好”，走了\n  b: {c: 你好，世界}\n  d: ["甲，乙", "007"]\n'
    output = {"a": "注意：他说“好”，走了", "b": {"c": "你好，世界"}, "d": ["甲，乙", "007"]}
    assert load_file(write("f.yaml", text)).spec["output"] == output


@pytest.mark.parametrize(
    ("key", "says"),
    [("when: ${shared.on}", "counts as true"), ("when: no", "true, false"), ("timeout: 12:30", "not a duration")],
)
def test_text_is_not_taken_for_a_switch_or_a_time(key, says):
    with pytest.raises(FlowError, match=f"f.yaml:6: .*{says}"):
        load_file(write("f.yaml", f"flow: f\nshared: {{on: no}}\nnodes:\n  a:\n    wait: go\n    {key}\n"))


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ('"b": 007', "leading zero"),
        ('"b": 1_000', "plain digits"),
        ('"b": 2027-01-02', "date or a time"),
        ('"b"：1', "U+FF1A"),
        ("“b”: 1", "U+201C"),
        ('"b": "C:\\Users"', "backslash"),
        ('// why\n"b": 1', "comments"),
        ('"a": 1', "duplicate key 'a'"),
        ('"b": NaN', "NaN"),
    ],
)
def test_bad_json_names_its_cause_and_line(cli, entry, says):
    write("f.yaml", "flow: f\nnodes: {}")
    write("bad.json", f'{{"a": "NaN",\n{entry}}}')
    given = cli("run", "f.yaml", "--input", "@bad.json")
    assert given.status == 2 and says in given.err and "line 2" in given.err
    assert any(says in line and "bad.json:2:" in line for line in cli("check", "bad.json").err.splitlines())


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('[{"a": 1}, {"a": 2}]', "one JSON array"),
        ('[\n {"a": 1},\n {"a": 2}\n]\n', "one JSON array"),
        ('{\n"a": 1\n}', "over several lines"),
        ('{"a": 1}\n\n{"a": 2},\n', "line 3 is not valid JSON"),
    ],
)
def test_a_batch_that_is_not_json_lines_starts_nothing(cli, text, says):
    refused = cli("run", write("f.yaml", "flow: f\nnodes: {}"), "--inputs", write("in.json", text))
    assert refused.status == 2 and says in refused.err and not Path(".callsheet").exists()


def test_a_flow_that_takes_a_list_may_have_a_batch_of_one(cli):
    write("f.yaml", "flow: f\ninput: list[int]\nnodes: {}\noutput: ${sum(input)}")
    assert cli("run", "f.yaml", "--inputs", write("in.jsonl", "[1, 2]\n"), "--json").json["output"] == 3


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("db = “hunter2”", r"line 2.*U\+201C"),
        ('db＝"hunter2"', r"line 2.*U\+FF1D"),
        ('db = "C:\\Users\\hunter2"', "line 2.*single quotes"),
        ("[models.默认]", "line 2.*not ASCII"),
        ("breaker.min_calls = 020", "line 2.*leading zero"),
        ("breaker.enabled = no", "line 2.*true or false"),
        ("breaker.window = 10s", "line 2.*in quotes"),
        ("breaker.window = 00:12:30", "breaker.window must be a duration"),
        ("breaker.min_call = 2", "Did you mean 'min_calls'"),
    ],
)
def test_a_bad_configuration_names_its_cause_and_no_value(line, says):
    with pytest.raises(ConfigError, match=says) as caught:
        Config.load(write("callsheet.toml", f"# mine\n{line}\n"))
    assert "hunter2" not in str(caught.value)
