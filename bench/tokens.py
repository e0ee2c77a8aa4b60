"""Prompt tokens that a 10-step flow sends, beside the same flow passing every step the whole history.

It counts the messages that a scripted server on loopback receives. The tokenizer is SmolLM2's if `make test-model` has
been run; otherwise it counts bytes. The texts are the demo's articles, and the replies are passages of them.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from importlib import resources
from itertools import cycle, islice
from pathlib import Path

import callsheet as cs
from callsheet.flow.define import define
from tests.support.model_server import ModelServer

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "callsheet-local-model")
INPUT_WORDS = {"complaint": 200, "account": 400, "policies": 900}
# Each step's instructions, what it needs, and the words in its reply.
STEPS = {
    "summary": ("Summarise what the customer says happened and wants.", ["complaint"], 70),
    "mood": ("Describe the customer's mood and how urgent this is.", ["complaint"], 30),
    "timeline": ("List the account's events that bear on this case.", ["summary", "account"], 150),
    "rules": ("Quote the policies that apply to this case.", ["summary", "policies"], 180),
    "cause": ("Work out what went wrong, and whose fault it was.", ["summary", "timeline"], 120),
    "remedy": ("Decide what the customer is owed, and why.", ["cause", "rules"], 100),
    "draft": ("Write the reply to the customer.", ["complaint", "mood", "cause", "remedy"], 180),
    "review": ("List what in the reply breaks policy or promises too much.", ["draft", "rules", "remedy"], 70),
    "reply": ("Revise the reply to meet the review.", ["draft", "review"], 180),
    "note": ("Write the note for the case file.", ["summary", "cause", "remedy", "reply"], 80),
}


def build(*, whole_history):
    """Both run their steps in the same order, one at a time."""
    nodes = {}
    for name, (instructions, needs, _) in STEPS.items():
        given = [*INPUT_WORDS, *nodes] if whole_history else needs
        nodes[name] = {
            "agent": {"instructions": instructions},
            "with": {each: f"${{{'input.' * (each in INPUT_WORDS)}{each}}}" for each in given},
            "after": list(nodes)[-1:],
        }
    return cs.Flow(define({"flow": "complaint", "nodes": nodes, "output": "${reply}"}, steps={}))


def prompts_sent(flow):
    [articles] = tomllib.loads(resources.files("callsheet.demo").joinpath("data/articles.toml").read_text()).values()
    texts = (text for article in articles for text in article.values() if isinstance(text, str) and text.isascii())
    words = cycle(" ".join(texts).split())
    input = {name: " ".join(islice(words, count)) for name, count in INPUT_WORDS.items()}
    replies = [" ".join(islice(words, count)) for *_, count in STEPS.values()]
    with ModelServer(*replies) as server, tempfile.TemporaryDirectory() as folder:
        config = cs.Config.parse({"models": {"default": server.model_config()}})
        flow.run(input, db=f"sqlite:///{folder}/runs.db", config=config)
        return "\n".join(server.prompt(index) for index in range(len(server.requests)))


def size(text):
    if not (CACHE / "smol.gguf").exists():
        return len(text.encode()), "bytes"
    command = [CACHE / "llama/bin/llama-tokenize", "-m", CACHE / "smol.gguf", "--stdin", "--ids", "--no-escape"]
    ids = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    return ids.count(b",") + 1, "tokens (SmolLM2's tokenizer)"


def main():
    (declared, unit), (whole, _) = (size(prompts_sent(build(whole_history=each))) for each in (False, True))
    saved = 1 - declared / whole
    print(f"Prompt {unit}: {declared:,} with declared inputs, {whole:,} with the whole history: {saved:.0%} fewer")
    return saved >= 0.6


if __name__ == "__main__":
    sys.exit(not main())
