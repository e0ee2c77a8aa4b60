"""A script: uses the commands of the base install in an empty folder. Its arguments are modules to treat as absent."""

import contextlib
import shlex
import sys
import tempfile
from pathlib import Path

MANY = """--input '{"names": ["a", "b", "c", "d"]}'"""
COMMANDS = f"""
0 --version
0 demo
0 init
0 schema
0 check flow.yaml
0 graph flow.yaml
0 run flow.yaml --input @input.json --id done
0 run flow.yaml --inputs input.json
0 start flow.yaml {MANY} --id waits
3 run flow.yaml --id waits
0 ls
0 show waits
0 show done post
0 events done
0 stats
0 stats done
0 inbox --as lead
0 pause waits
0 resume waits
0 start waiting.yaml --id listens
0 signal listens go
0 run waiting.yaml --id listens
0 cancel waits
0 retry waits
3 run flow.yaml --id waits
0 approve waits review --as lead
0 run flow.yaml --id waits
0 audit
0 fork done --from post --repeat post --flow flow.yaml
0 resolve --all --retry --dry-run
0 notices
0 breaker
0 workers
0 schedules
0 user add ann --role admin
0 group set leads ann
0 token add ann
0 login ann
0 export done
0 backup copy.db
0 delete done --yes
0 prune --older-than 0s --yes
"""

ONE_NODE = "flow: f\nnodes:\n  only:\n    {}\n"
MODEL = '[models.default]\nmodel = "m"\nbase_url = "http://127.0.0.1:9/v1"'
# The extra, a command that needs it, and the callsheet.toml and node that make it so.
NEEDS = [
    ("server", "serve flow.yaml --port 0", "", ""),
    ("server", "demo --serve --port 0", "", ""),
    ("graph", "graph flow.yaml --format svg", "", ""),
    ("postgres", "ls --db postgresql://127.0.0.1:9/runs", "", ""),
    ("fleet", "executor flow.yaml --queue q", 'broker = "redis://127.0.0.1:9"', ""),
    ("otel", "run one.yaml", '[telemetry]\nendpoint = "http://127.0.0.1:9"', "set: 1"),
    ("agents", "demo", MODEL, ""),
    ("agents", "ask hello flow.yaml", MODEL, ""),
    ("agents", "run one.yaml", MODEL, "agent: {instructions: Greet.}"),
    ("http", "run one.yaml", '[resources.r]\nbase_url = "http://127.0.0.1:9"', "http: {resource: r, path: /}"),
    ("mcp", "check one.yaml", '[mcp.files]\ncommand = "absent"', "call: files.stat"),
]


def callsheet(line):
    from callsheet.cli import main

    with tempfile.TemporaryFile("w+") as output, contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = main(shlex.split(line))
        output.seek(0)
        return status, output.read()


def use_everything():
    Path("waiting.yaml").write_text(ONE_NODE.format("wait: go"))
    for line in COMMANDS.strip().splitlines():
        status, output = callsheet(line[2:])
        assert status == int(line[0]), f"{line}: exit {status}\n{output}"
    for extra, line, config, node in NEEDS:
        Path("callsheet.toml").write_text(config)
        Path("one.yaml").write_text(ONE_NODE.format(node))
        status, output = callsheet(line)
        assert status and f"the '{extra}' extra. Add it with: pip install" in output, f"{line}: {output}"


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(sys.argv[1:]))
    use_everything()
