"""Fuzzes the expression, type and flow parsers with atheris (pip install atheris). A crash is saved as crash-*."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

NAMES = ("expression", "type", "yaml", "json")


def fuzz(name: str, seconds: int, seed: int) -> None:
    import atheris

    with atheris.instrument_imports(include=["callsheet.flow"]):
        from tests.files.parsers import TARGETS, WORDS

    read, samples = TARGETS[name]
    with tempfile.TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        for number, sample in enumerate(samples):
            (corpus / str(number)).write_bytes(sample.encode())
        words.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in WORDS))
        options = [f"-max_total_time={seconds}", f"-seed={seed}", f"-dict={words}", "-timeout=10", "-verbosity=0"]
        atheris.Setup(
            [sys.argv[0], str(corpus), "-print_final_stats=1", *options],
            lambda data: read(data.decode(errors="ignore")),
        )
        atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=NAMES)
    parser.add_argument("--seconds", type=int, default=40, help="for each parser")
    parser.add_argument("--seed", type=int, default=0, help="0 picks one")
    given = parser.parse_args()
    if given.only:
        fuzz(given.only, given.seconds, given.seed)
        return 0
    # libFuzzer ends the process, so each parser gets its own.
    command = [sys.executable, "-m", "bench.fuzz", *sys.argv[1:], "--only"]
    return int(any([subprocess.call([*command, name]) for name in NAMES]))  # noqa: C419  (all of them run)


if __name__ == "__main__":
    sys.exit(main())
