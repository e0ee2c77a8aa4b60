"""What a flow's Python types ask of a value from outside, beyond their schemas: their validators."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from callsheet.errors import Refused
from callsheet.flow import unset
from callsheet.flow.contract import Contract
from callsheet.flow.faults import Where
from callsheet.flow.hint_parts import parts_at
from callsheet.flow.nodes import Call, FlowBlock, Node
from callsheet.flow.readings import Alteration
from callsheet.flow.schema_parts import describe, field_of
from callsheet.flow.schema_refs import TypeSpellingError
from callsheet.flow.steps import Step
from callsheet.flow.teams import Gate, Member
from callsheet.flow.types import schema_of
from callsheet.flow.values import CLASS_KEY, Json, JsonObject, Violation, decode

if TYPE_CHECKING:
    from callsheet.flow.codec import Codec

T = TypeVar("T")
_ByFields: TypeAlias = dict[frozenset[tuple[str, str]], list[Any]]
_Declared: TypeAlias = Callable[[Where], list[Any]]  # types among which is that of the part at a place


class Rules:
    """A spec holds only schemas, so an object is matched to its class by the names and types of its fields.

    `input` is a traced flow's parameters as one type. A file has `input_models`, the classes that its `input` names.
    Without either, as for a flow that is known only by its spec, the classes of its steps stand in.
    `results` are the types that it declares for what models, services and signals give, and `inline` the schemas of
    those that name no class.
    """

    def __init__(
        self,
        steps: Mapping[str, Step[..., Any]],
        *,
        input: Any = None,
        input_models: Iterable[Any] | None = None,
        models: Iterable[Any] = (),
        results: Iterable[Any] = (),
        inline: Iterable[JsonObject] = (),
        flows: Mapping[str, Rules] | None = None,
    ) -> None:
        self._results, self._inline = list(results), list(inline)
        self._steps, self._input, self._models = steps, input, list(models)
        self._input_models = None if input_models is None else list(input_models)
        self.flows = dict(flows or {})
        for inner in list(self.flows.values()):
            self.flows |= inner.flows

    def typed(self, input: Any) -> Rules:
        return Rules(
            self._steps,
            input=input,
            input_models=(),
            models=self._models,
            results=self._results,
            inline=self._inline,
            flows=self.flows,
        )

    def hold_input(self, contract: Contract, value: Json) -> Json:
        """`value`, which meets `contract`, as the validators leave it. Raises Violation."""
        if self._input is not None:
            return self._input_codec.settle(value, "input")
        return _hold(self._in_input, contract, value, "input")

    def fill_input(self, contract: Contract, value: Json) -> Json:
        """`value` with the defaults that no schema can give, since a factory makes them."""
        if self._input is not None:
            return self._input_codec.fill(value, "input")
        return _hold(self._in_input, contract, value, "input", fills=True)

    def hold(self, contract: Contract, value: Json, declared: _Declared) -> tuple[Json, list[Alteration]]:
        """The same for an edit, with what the validators would change in its meaning. Raises Violation or Refused."""
        found: list[Alteration] = []
        places = {id(part): place for place, part in _objects(value, ())}

        def held(schema: JsonObject, part: JsonObject, path: str) -> Json:
            classes, _ = self._classes_of(schema, part, declared, place := places[id(part)])
            if not classes:
                return None
            settled, altered = _agreed(classes, path, lambda cls: _settled(cls, part, path))
            found.extend(((*place, *at), new) for at, new in altered)
            return settled

        return contract.with_objects(value, "value", held), found

    def computed(self, contract: Contract, value: Json, declared: _Declared) -> dict[Where, Json]:
        """The computed fields in a value that `hold` has left, as they follow from the others. Raises the same."""
        from callsheet.flow.codec import codec_of

        found: dict[Where, Json] = {}
        places, computing = {id(part): place for place, part in _objects(value, ())}, _computing(self._anywhere)

        def note(schema: JsonObject, part: JsonObject, path: str) -> None:
            place, alike = places[id(part)], computing.get(_fields(schema), ())
            if not alike or any(place[:length] in found for length in range(len(place) + 1)):
                return
            classes, is_declared = self._classes_of(schema, part, declared, place)

            def fields(cls: Any) -> JsonObject:
                return codec_of(cls).computed(_unnamed(part), path) if cls in alike else {}

            # Data that only looks like a class may have none, so nothing is put in place of what was typed.
            _agreed(classes if is_declared else [*classes, None], path, lambda cls: part | fields(cls))
            found.update(((*place, key), new) for cls in classes for key, new in fields(cls).items())

        contract.with_objects(value, "value", note)
        return found

    def _classes_of(
        self, schema: JsonObject, part: JsonObject, declared: _Declared, place: Where
    ) -> tuple[list[Any], bool]:
        """Those that an object may have, and whether the flow declares them for it or they only have its fields."""
        from callsheet.flow.codec import classes_in

        alike = self._anywhere.get(_fields(schema), [])
        alike = [cls for cls in alike if part.get(CLASS_KEY, cls.__name__) == cls.__name__]
        hints = declared(place) if alike else []
        own = [cls for cls in alike if any(hint is cls or cls in classes_in(hint) for hint in hints)]
        return own or alike, bool(own)

    def hints_of(self, call: Call) -> dict[str, Any]:
        return _hints(step) if (step := self._steps.get(call.step.name)) else {}

    def input_hints(self, keys: Sequence[object]) -> list[Any]:
        return list(self._input_models or () if self._input is None else parts_at(self._input, keys))

    @property
    def result_hints(self) -> list[Any]:
        return [hint for rules in (self, *self.flows.values()) for hint in rules._results]

    def input_alterations(self, contract: Contract, value: Json) -> list[Alteration]:
        """What the validators would change in the meaning of a value that `hold_input` accepts."""
        if self._input is not None:
            return list(self._input_codec.alterations(unset.encode(value), computed=False))
        return _alterations(self._in_input, contract, value)

    def argument_alterations(self, node: Node, arguments: JsonObject) -> list[Alteration]:
        """The same for a call of a step or a sub-flow. Raises Violation."""
        if isinstance(node, FlowBlock) and node.is_validated and (called := self.flows.get(node.name)):
            called.hold_input(node.input, arguments)
            return called.input_alterations(node.input, arguments)
        if isinstance(node, Call) and (step := self._steps.get(node.step.name)) and _hints(step).keys() - {"return"}:
            codec = _arguments_type(step, frozenset())[0]
            codec.settle(arguments, "value", read_once=True)
            return list(codec.alterations(unset.encode(arguments), computed=False))
        return []

    @property
    def has_result_types(self) -> bool:
        return bool(self._in_results)

    def hold_result(self, contract: Contract, value: Json, name: str) -> Json:
        """As its declared classes leave it, with all their defaults. What breaks `contract` is left to its judge."""
        if any(contract.schema in rules._inline for rules in (self, *self.flows.values())):
            return value
        hold = partial(_hold, self._in_results, contract, name=name)
        return _entered(contract, value, name, hold, partial(hold, fills=True))

    def hold_called_input(self, contract: Contract, value: Json, may_alter: bool) -> Json:
        """The same for this flow's input, when another calls it. Validators may refuse what they may not alter."""

        def hold(given: Json) -> Json:
            held = self.hold_input(contract, given)
            return held if may_alter else given

        return _entered(contract, value, "input", hold, partial(self.fill_input, contract))

    def hold_arguments(self, member: Member, literals: JsonObject, sourced: Collection[str]) -> Json:
        """The same for what a decider gives a member, apart from the arguments that are `sourced` from other tasks."""
        node = member.node.nodes["call"] if isinstance(member.node, Gate) else member.node
        if isinstance(node, Call):
            if (step := self._steps.get(node.step.name)) is None or not (hints := _hints(step)).keys() - {"return"}:
                return literals
            left_out = frozenset(hints.keys() & {*member.fixed, *sourced})
            return _held_arguments(step, literals, left_out, is_shown=node is not member.node)
        if sourced or member.fixed:  # a validator may need the whole
            return literals
        if isinstance(node, FlowBlock) and node.is_validated and (called := self.flows.get(node.name)):
            return called.hold_called_input(member.params, literals, True)
        return self.hold_result(member.params, literals, "with")

    def classes_taken(self, input: str) -> list[type]:
        from callsheet.flow.codec import classes_in

        hints = (self._input_models or ()) if self._input is None else [self._input.__annotations__.get(input)]
        return [cls for hint in hints for cls in classes_in(hint)]

    def summary(self, name: str) -> JsonObject:
        """The flows whose inputs have validators, and the fields of each class that has or that computes some.

        `name` is this flow's.
        """
        inputs = [flow for flow, rules in {**self.flows, name: self}.items() if rules._validates_input()]
        models = {*_validated(self._anywhere), *_computing(self._anywhere)}
        return {"inputs": inputs, "models": sorted(map(sorted, models)), "sub_flows": self.validated_sub_flows}

    @property
    def validated_sub_flows(self) -> list[str]:
        return sorted(name for name, rules in self.flows.items() if rules.reads_input)

    def _validates_input(self) -> bool:
        from callsheet.flow.codec import has_validators

        return has_validators(self._input) if self._input is not None else bool(_validated(self._in_input))

    @cached_property
    def reads_input(self) -> bool:
        """Whether its input's types may have more to say than their schema."""
        if self._input is None:
            return bool(self._in_input)
        return self._input_codec.has_factories or self._validates_input()

    @cached_property
    def _input_codec(self) -> Codec:
        from callsheet.flow.codec import Codec

        return Codec(self._input, "input")

    @cached_property
    def _in_input(self) -> _ByFields:
        return self._anywhere if self._input_models is None else _by_fields(self._input_models)

    @cached_property
    def _in_results(self) -> _ByFields:
        """Not look-alikes, since nothing says which of them a node has declared."""
        if not (hints := self.result_hints):
            return {}
        from callsheet.flow.codec import codec_of, has_validators

        return {
            fields: alike
            for fields, alike in _by_fields(hints).items()
            if len(alike) == 1 and (has_validators(alike[0]) or codec_of(alike[0]).has_factories)
        }

    @cached_property
    def _anywhere(self) -> _ByFields:
        hints = [hint for rules in (self, *self.flows.values()) for hint in (rules._input, *rules._models)]
        hints += (hint for step in self._steps.values() for hint in _hints(step).values())
        return _by_fields([*hints, *self.result_hints])


class AbsentRules(Rules):
    """Stands in where the flow is not loaded, and refuses each value that a validator would have had to pass."""

    def __init__(self, name: str, summary: JsonObject) -> None:
        super().__init__({})
        inputs = summary.get("inputs", ())
        self._name, self._has_validated_input = name, name in inputs
        self._classes = {frozenset(map(tuple, fields)) for fields in summary.get("models", ())}
        self.flows = {flow: AbsentRules(flow, {"inputs": [flow]}) for flow in inputs if flow != name}

    def hold_input(self, contract: Contract, value: Json) -> Json:
        if self._has_validated_input:
            raise self._refusal("The input")
        return value

    def hold(self, contract: Contract, value: Json, declared: _Declared) -> tuple[Json, list[Alteration]]:
        def refuse_if_validated(schema: JsonObject, part: JsonObject, path: str) -> None:
            if _fields(schema) in self._classes:
                raise self._refusal(f"'{path}'")

        return contract.with_objects(value, "value", refuse_if_validated), []

    def _refusal(self, subject: str) -> Refused:
        return Refused(
            f"{subject} has validators in the code of flow '{self._name}', or fields that it computes. That is not "
            "loaded here, so a change cannot be checked. "
            "Give the command --flow FLOW, or use an engine or a server that has the flow."
        )


def classes_taken(step: Step[..., Any], input: str) -> list[type]:
    from callsheet.flow.codec import classes_in

    return classes_in(_hints(step).get(input))


def _entered(
    contract: Contract, value: Json, name: str, hold: Callable[[Json], Json], fill: Callable[[Json], Json]
) -> Json:
    try:
        admitted = contract.admit(value, name)
    except Violation:
        return value
    held = contract.admit(hold(admitted), name)
    with suppress(Violation):  # a type may write what it does not read
        held = contract.admit(fill(held), name)
    return value if held == admitted else unset.carried(admitted, held, fills=True)


def _held_arguments(step: Step[..., Any], literals: JsonObject, left_out: frozenset[str], *, is_shown: bool) -> Json:
    """Defaults matter only to an approval. Otherwise the step fills them in itself."""
    if not (is_shown or step.may_differ):
        return literals
    codec, contract, defaults = _arguments_type(step, left_out)
    settle = partial(codec.settle, name="with", read_once=True)
    if not is_shown:
        return _entered(contract, literals, "with", settle, lambda held: held)
    return _entered(contract, defaults | literals, "with", settle, lambda held: codec.fill(held, "with"))


@lru_cache(maxsize=256)
def _arguments_type(step: Step[..., Any], left_out: frozenset[str]) -> tuple[Codec, Contract, JsonObject]:
    """With the JSON of the defaults that its schema lacks, since Python fills those in."""
    from callsheet.flow.codec import Codec

    inputs, defaults = step.signature.inputs(without=left_out), {}
    contract = Contract(schema_of(inputs))
    for name, parameter in step.signature.plain.parameters.items():
        is_known = name in left_out or "default" in (field_of(contract.schema, name) or {})
        if not is_known and parameter.default is not parameter.empty:
            with suppress(Exception):  # it need not be JSON, nor even of its type
                codec = Codec(step.signature.hints[name], name)
                if codec.parse(data := codec.dump(parameter.default)) == parameter.default:
                    defaults[name] = decode(data)
    return Codec(inputs, "with"), contract, defaults


def _hints(step: Step[..., Any]) -> dict[str, Any]:
    try:
        return step.signature.hints
    except (Refused, AttributeError):  # an MCP tool has no signature
        return {}


def _validated(classes: _ByFields) -> list[frozenset[tuple[str, str]]]:
    from callsheet.flow.codec import has_validators

    return [fields for fields, alike in classes.items() if any(map(has_validators, alike))]


def _computing(classes: _ByFields) -> _ByFields:
    """Those that have computed fields, by their fields as a result, since only that holds them."""
    return {
        fields: found
        for fields, alike in classes.items()
        if (found := [cls for cls in alike if _computes(cls) and _fields(schema_of(cls)) != fields])
    }


def _computes(cls: Any) -> bool:
    return bool(getattr(getattr(cls, "__pydantic_decorators__", None), "computed_fields", None))


def _settled(cls: Any, part: JsonObject, path: str) -> tuple[Json, list[Alteration]]:
    from callsheet.flow.codec import codec_of

    held = (codec := codec_of(cls)).settle(fields := _unnamed(part), path)
    named = {key: item for key, item in part.items() if key == CLASS_KEY}
    altered = list(codec.alterations(unset.encode(fields), computed=False))
    return unset.marked(named | held, unset.keys_of(held)), altered


def _agreed(classes: list[Any], path: str, read: Callable[[Any], T]) -> T:
    """What each of them makes of an object. Raises Violation if all refuse it, and Refused if they differ."""
    results, refusals = [], []
    for cls in classes:
        try:
            results.append(read(cls))
        except Violation as violation:
            refusals.append(violation)
    if not results:
        raise refusals[0]
    if refusals or any(each != results[0] for each in results):
        names = " or ".join(cls.__name__ if cls else "plain data" for cls in classes)
        raise Refused(
            f"The edit cannot be checked: '{path}' may be {names}, which have the same fields and read it differently. "
            "Approve what is shown, or reject it. To allow edits, show the result of a step that returns its class."
        )
    return results[0]


def _unnamed(part: JsonObject) -> JsonObject:
    return unset.marked({key: item for key, item in part.items() if key != CLASS_KEY}, unset.keys_of(part))


def _by_fields(hints: Iterable[Any]) -> _ByFields:
    from callsheet.flow.codec import classes_in

    found: _ByFields = {}
    for cls in dict.fromkeys(cls for hint in hints if hint is not None for cls in classes_in(hint)):
        with suppress(TypeSpellingError):
            for fields in {_fields(schema_of(cls)), _fields(schema_of(cls, "serialization"))} - {frozenset()}:
                found.setdefault(fields, []).append(cls)
    return found


def _fields(schema: JsonObject) -> frozenset[tuple[str, str]]:
    names = (name for name in schema.get("properties", ()) if name != CLASS_KEY)
    return frozenset((name, describe(field_of(schema, name) or {})) for name in names)


def _alterations(classes: _ByFields, contract: Contract, value: Json) -> list[Alteration]:
    """By the class that `_hold` takes each object for."""
    from callsheet.flow.codec import codec_of

    found: list[Alteration] = []
    places = {id(part): place for place, part in _objects(value, ())}

    def note(schema: JsonObject, part: JsonObject, path: str) -> Json:
        for cls in classes.get(_fields(schema), ()):
            if part.get(CLASS_KEY, cls.__name__) == cls.__name__:
                with suppress(Violation):
                    (codec := codec_of(cls)).settle(fields := _unnamed(part), path)
                    altered = codec.alterations(unset.encode(fields), computed=False)
                    found.extend(((*places[id(part)], *place), new) for place, new in altered)
                    return part
        return None

    contract.with_objects(value, "value", note)
    return found


def _objects(value: Json, place: Where) -> Iterator[tuple[Where, JsonObject]]:
    if isinstance(value, dict):
        yield place, value
    for key in unset.nested(value) if isinstance(value, dict | list) else ():
        yield from _objects(value[key], (*place, key))


def _hold(classes: _ByFields, contract: Contract, value: Json, name: str, *, fills: bool = False) -> Json:
    if not classes:
        return value
    from callsheet.flow.codec import codec_of

    def settled(schema: JsonObject, part: JsonObject, path: str) -> Json:
        alike = classes.get(_fields(schema), [])
        named = {key: item for key, item in part.items() if key == CLASS_KEY}
        refusals = []
        for cls in (cls for cls in alike if named.get(CLASS_KEY, cls.__name__) == cls.__name__):
            try:
                codec = codec_of(cls)
                held = (codec.fill if fills else codec.settle)(_unnamed(part), path)
                return unset.marked(named | held, unset.keys_of(held))
            except Violation as violation:
                refusals.append(violation)
        if refusals:
            raise refusals[0]
        return None

    return contract.with_objects(value, name, settled)
