"""The engine's side of budgets: what models cost, and what a person is told and may ask."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator
from functools import lru_cache

from callsheet.adapters.adapted import Adapted
from callsheet.config import Config
from callsheet.core import budgets
from callsheet.core.demands import Demand, Rates
from callsheet.core.run import Run
from callsheet.core.structure import walk
from callsheet.core.task import Task
from callsheet.errors import Refused
from callsheet.flow.budget import limit_problem
from callsheet.flow.definition import Definition
from callsheet.flow.nodes import Agent, Call, Node
from callsheet.flow.values import JsonObject

_PAST_EVERY_TIER = 10**8


def rates_of(config: Config, model: str) -> Rates | None:
    """None if the model has no configured or known price."""
    settings = config.models.get(model)
    if settings is None:
        return None
    if settings.price:
        return settings.price.input / 1e6, settings.price.output / 1e6
    return None if settings.base_url else _known_rates(settings.model.peek())


@lru_cache(maxsize=256)
def _known_rates(name: str) -> Rates | None:
    """Those for the longest prompts, which are the highest."""
    provider, _, model = name.partition(":")
    try:
        from genai_prices import Usage, calc_price

        usage = Usage(input_tokens=_PAST_EVERY_TIER, output_tokens=_PAST_EVERY_TIER)
        price = calc_price(usage, model, provider_id=provider)
    except (ImportError, LookupError):
        return None
    return float(price.input_price / _PAST_EVERY_TIER), float(price.output_price / _PAST_EVERY_TIER)


def refuse_unpriced(flow: Definition, config: Config) -> None:
    """A model that is not in this configuration is left to the worker, which holds the call if it has no price."""
    subject = f"Flow '{flow.name}' has a cost budget"
    has_prices = any(model.price for model in config.models.values())
    for node in _under_cost_budgets(flow.root):
        if isinstance(node, Agent) and node.model in config.models and rates_of(config, node.model) is None:
            raise Refused(
                f"{subject}, but the price of model '{node.model}' is not known. Add price = "
                f"{{input = ..., output = ...}}, per million tokens, to [models.{node.model}], or budget tokens."
            )
        step = flow.steps.get(node.step.name) if isinstance(node, Call) else None
        if isinstance(step, Adapted) and not step.adapter.reports_cost and not has_prices:
            raise Refused(
                f"{subject}, but the framework of '{step.name}' reports no cost. "
                "Add its model to [models] with a price, or budget tokens."
            )


def _under_cost_budgets(root: Node) -> Iterator[Node]:
    return (inner for node in walk(root) if "cost" in (node.budget or ()) for inner in walk(node))


def wanted_limits(tokens: int | None, cost: float | None) -> JsonObject:
    wanted = {name: limit for name, limit in (("tokens", tokens), ("cost", cost)) if limit is not None}
    if not wanted:
        raise Refused("Give the budget's new total, in tokens, cost or both.")
    for name, limit in wanted.items():
        if problem := limit_problem(name, limit):
            raise Refused(f"A budget's {name} must be {problem}, not {limit!r}.")
    return wanted


def explain(run: Run, task: Task) -> tuple[str, str | None]:
    """Why a budget holds the task, and the command that would let it go on."""
    demand, room = Demand(*task.demand), budgets.Room(run)
    if task.reason == budgets.CROWDED or not (exhausted := room.exhausted(task, demand)):
        return "waits for other calls under its budget to finish", None
    holder = exhausted[-1]
    whose = f"the budget of '{holder.path}'" if holder.path else "the run's budget"
    words = ["callsheet", "budget", run.id, *filter(None, [holder.path])]
    limits, left, wanted, shortages = budgets.limits(holder), room.at_best(holder), demand.amount(demand.most), []
    if demand.least.tokens > left.tokens:
        limit, used = limits["tokens"], limits["tokens"] - left.tokens
        shortages.append(f"{used:,} of {limit:,} tokens are spent, and it needs {demand.least.tokens:,}")
        words += ["--tokens", str(max(2 * limit, used + wanted.tokens))]
    if demand.least.cost > left.cost:
        limit, used = limits["cost"], limits["cost"] - left.cost
        shortages.append(
            f"a cost of {used:.4g} of {limit:.4g} is spent, and it needs {round(demand.least.cost, 9):.4g}"
        )
        words += ["--cost", str(max(2 * limit, math.ceil(100 * (used + wanted.cost)) / 100))]
    elif holder.uncosted:
        words += ["--cost", str(limits["cost"])]
    if holder.uncosted:
        shortages.append(
            f"step '{holder.uncosted}' used tokens with no cost. Giving the cost again leaves it uncounted"
        )
    return f"is stopped by {whose}: {'; '.join(shortages)}", shlex.join(words)
