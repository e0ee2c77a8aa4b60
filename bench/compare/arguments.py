"""The command-line options that the benchmarks share."""

import argparse


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {number}")
    return number


def _postgres_url(text: str) -> str:
    if not text.startswith(("postgresql://", "postgres://")):
        raise argparse.ArgumentTypeError("must begin with postgresql://")
    return f"postgresql://{text.partition('://')[2]}"


def plain_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(f"python -m {program}", description=description)
    options.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    return options


def parser(program: str, description: str | None) -> argparse.ArgumentParser:
    options = plain_parser(program, description)
    options.add_argument("--store", choices=["sqlite", "postgres"], help="default: sqlite, or postgres with --url")
    options.add_argument(
        "--url", type=_postgres_url, help="a PostgreSQL server on which to create databases (default: a private one)"
    )
    return options
