"""Whether the configuration has the resources that a flow calls."""

from __future__ import annotations

from callsheet.config import Config
from callsheet.core.structure import walk
from callsheet.errors import Refused, did_you_mean
from callsheet.flow.definition import Definition
from callsheet.flow.nodes import Http


def missing_resources(flow: Definition, config: Config, *, queued_too: bool = True) -> list[str]:
    """An executor has a configuration of its own, so its nodes can be left out."""
    nodes = (node for node in walk(flow.root) if isinstance(node, Http) and (queued_too or node.queue is None))
    names = sorted({node.resource for node in nodes} - config.resources.keys())
    return [f"callsheet.toml has no [resources.{name}].{did_you_mean(name, config.resources)}" for name in names]


def refuse_missing_resources(flow: Definition, config: Config) -> None:
    """Before the run starts, rather than after the steps that come first have had their effects."""
    if missing := missing_resources(flow, config, queued_too=False):
        raise Refused(f"Flow '{flow.name}' cannot run: {' '.join(missing)}")
