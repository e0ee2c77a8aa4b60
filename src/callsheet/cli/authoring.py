"""The commands for writing flows. None of them opens a database."""

from __future__ import annotations

import json
import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from callsheet.cli.app import FlowName, command
from callsheet.cli.arguments import load_flow
from callsheet.cli.session import Session
from callsheet.errors import Refused

STARTER = Path(__file__).parent / "starter"
STARTER_FILES = ("flow.yaml", "steps.py", "input.json", "callsheet.toml")
SCHEMA_FILE = "flow.schema.json"


@command()
def init(
    session: Session, folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Made if missing.")] = Path()
) -> None:
    """Write a small starter project. Never overwrites."""
    contents = {name: (STARTER / name).read_bytes() for name in STARTER_FILES}
    contents[SCHEMA_FILE] = f"{json.dumps(_flow_schema(), indent=2)}\n".encode()
    targets = [folder / name for name in contents]
    if taken := [str(target) for target in targets if os.path.lexists(target)]:
        raise Refused(f"Nothing was written, since these exist: {', '.join(taken)}. Try: callsheet init NEW_FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for target in targets:
            with target.open("xb") as file:
                file.write(contents[target.name])
    except OSError as error:
        raise Refused(f"{error.filename} cannot be written: {error.strerror}.") from None
    steps = [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]
    steps += ["callsheet check flow.yaml", "callsheet run flow.yaml --input @input.json"]
    files = list(map(str, targets))
    session.answer({"files": files}, [f"Wrote {', '.join(files)}. Next:", *(f"  {step}" for step in steps)])


@command()
def check(session: Session, flow: FlowName) -> None:
    """Report every fault in a flow, with file, line and fix."""
    from callsheet.catalog.resources import refuse_missing_resources
    from callsheet.config import Config
    from callsheet.flow.faults import Fault, FlowError

    try:
        definition = load_flow(flow)
        if (config := Config.load()).resources:  # with none, the flow is being checked apart from any deployment
            refuse_missing_resources(definition, config)
    except Refused as refusal:
        faults = refusal.faults if isinstance(refusal, FlowError) else [Fault(None, None, str(refusal))]
        session.answer({"ok": False, "faults": [asdict(fault) for fault in faults]})
        raise
    document = {"ok": True, "faults": [], "flow": definition.name, "version": definition.hash}
    session.answer(document, [f"Flow {definition.name} is OK (version {definition.hash[:8]})."])


@command()
def schema(session: Session) -> None:
    """Print the JSON Schema of flow files, for editors."""
    document = _flow_schema()
    session.answer(document, json.dumps(document, indent=2).splitlines())


def _flow_schema() -> dict[str, Any]:
    from callsheet.flow.json_schema import flow_schema

    return flow_schema()


@command()
def graph(
    session: Session,
    flow: FlowName,
    format: Annotated[
        Literal["mermaid", "svg"] | None, typer.Option(help="Default: svg for an output file named .svg, else mermaid.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")] = None,
) -> None:
    """Draw a flow as Mermaid or SVG."""
    from callsheet.flow import picture

    session.reserve_stdout()
    format = format or ("svg" if output and output.suffix.lower() == ".svg" else "mermaid")
    definition = load_flow(flow)
    text = (picture.svg if format == "svg" else picture.mermaid)(definition.root).rstrip()
    if output is not None:
        try:
            output.write_text(f"{text}\n", encoding="utf-8")
        except OSError as error:
            raise Refused(f"{output} cannot be written: {error.strerror}.") from None
    session.answer({"flow": definition.name, "format": format, "graph": text}, [] if output else [text])
