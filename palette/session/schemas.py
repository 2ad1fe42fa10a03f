"""Adapts a tool's schema to what providers accept.

One schema that a provider rejects fails the whole request. So each known problem is repaired, and a
tool that cannot be repaired is left out. The adapted schema may be looser than the original, but
the runtime still validates calls against the original.
"""

from copy import deepcopy
from typing import Any, Literal, NamedTuple

from palette.runtime import (
    Tool,
    ToolSchema,
    cached_per_tool,
    coerced,
    modernized,
    resolve_ref,
    schema_error,
    subschemas,
    trimmed,
)
from palette.session.grammars import move_into_description
from palette.session.names import wire_key, wire_name

Provider = Literal["anthropic", "openai"]
PROVIDERS: tuple[Provider, ...] = ("anthropic", "openai")
Rejecter = Provider | Literal["llama.cpp", "any"]

Schema = dict[str, Any]

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = ("$ref", *_COMBINATORS, "enum", "not")


class Problem(NamedTuple):
    tool: str
    provider: Rejecter
    outcome: Literal["adapted", "set aside"]
    reason: str


class Adaptation:
    """A tool's definition, adapted for `providers`. If not `usable`, the last problem says why."""

    def __init__(self, tool: Tool, providers: tuple[Provider, ...] = PROVIDERS) -> None:
        self._real_name = tool.name
        self.name = wire_name(tool.name)
        self.parameters = modernized(tool.parameters)
        self.problems: list[Problem] = []
        self._real_keys: dict[str, str] = {}
        if self.name != tool.name:
            self._note("any", f"its name is illegal or reserved, so it is sent as {self.name}")
        if self.parameters != tool.parameters:
            self._note("any", "its schema is in an older dialect, so it is sent as draft 2020-12")
        obstacle = self._adapt(providers)
        self.usable = obstacle is None
        if self.usable and not tool.external:
            self.parameters = trimmed(self.parameters)
        self.schema = ToolSchema(
            name=self.name, description=tool.description, parameters=self.parameters
        )
        if obstacle:
            self.problems = [Problem(tool.name, "any", "set aside", obstacle)]

    def restore(self, arguments: dict[str, Any]) -> Any:
        """Return the model's arguments with their encoded keys decoded."""
        if not self._real_keys:
            return arguments
        # Coerce first: an object that the model sent as JSON text may hold encoded keys too.
        return self._with_real_keys(coerced(self.parameters, arguments))

    def _with_real_keys(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._real_keys.get(k, k): self._with_real_keys(v) for k, v in value.items()}
        return [*map(self._with_real_keys, value)] if isinstance(value, list) else value

    def _adapt(self, providers: tuple[Provider, ...]) -> str | None:
        """Repair `parameters` in place. Return the reason if the schema cannot be repaired."""
        root = self.parameters
        if broken := schema_error(root):
            return f"its schema is broken: {broken}"
        if not _may_be(root, "object", default=True):
            return "its schema takes no object, and arguments always are one"
        if found := [keyword for keyword in _NOT_AT_ROOT if keyword in root]:
            self._note("any", f"its schema has {' and '.join(found)} at the root")
            try:
                root.update(_Merger(deepcopy(root)).merge(root))
            except (AttributeError, TypeError, RecursionError):  # a $ref leads to no schema
                return f"the {' and '.join(found)} at its root cannot be merged into one object"
            for keyword in found:
                del root[keyword]
        if root.get("type") != "object" or "properties" not in root:
            self._note("any", "its schema is not an object with properties")
            root.update(type="object", properties=root.get("properties", {}))
        for node in subschemas(root):
            if "openai" in providers and _may_be(node, "array") and "items" not in node:
                self._note("openai", "an array in its schema has no items")
                node["items"] = {}
            if "openai" in providers and isinstance(node.get("properties"), dict):
                self._expand_boolean_schemas(node["properties"])
            if "anthropic" in providers and isinstance(node.get("properties"), dict):
                self._encode_keys(node)
            for keyword in move_into_description(node) if "openai" in providers else ():
                self._note("llama.cpp", f"a {keyword} in its schema moves into the description")
        if self.problems and (broken := schema_error(root)):
            return f"its schema breaks when it is adapted: {broken}"
        return None

    def _expand_boolean_schemas(self, properties: Schema) -> None:
        """Replace boolean schemas with objects. Ollama, which uses OpenAI's format, needs that."""
        for key, spec in properties.items():
            if isinstance(spec, bool):
                self._note("openai", f"the schema of {key!r} is a boolean")
                properties[key] = {} if spec else {"not": {}}

    def _encode_keys(self, node: Schema) -> None:
        wire = {key: wire_key(key) for key in node["properties"] if wire_key(key) != key}
        if not wire:
            return
        for key, encoded in wire.items():
            self._note("anthropic", f"the key {key!r} is illegal, so it is sent as {encoded}")
            self._real_keys[encoded] = key
            if isinstance(spec := node["properties"][key], dict):
                spec.setdefault("title", key)
        node["properties"] = {wire.get(k, k): spec for k, spec in node["properties"].items()}
        if isinstance(node.get("required"), list):
            node["required"] = [wire.get(key, key) for key in node["required"]]

    def _note(self, provider: Rejecter, reason: str) -> None:
        if (problem := Problem(self._real_name, provider, "adapted", reason)) not in self.problems:
            self.problems.append(problem)


@cached_per_tool
def _adaptations(tool: Tool) -> dict[tuple[Provider, ...], Adaptation]:
    return {}


def adapt(tool: Tool, providers: tuple[Provider, ...]) -> Adaptation:
    """Return the tool's adaptation. It is cached for the tool's lifetime, so do not mutate it."""
    known = _adaptations(tool)
    if providers not in known:
        known[providers] = Adaptation(tool, providers)
    return known[providers]


class _Merger:
    """Merges a schema's `$ref` and combinator branches into one object schema."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._followed = {"#"}

    def merge(self, node: Any) -> Schema:
        choices: dict[str, list[Any]] = {}
        required = self._gather(node, choices)
        return {
            "type": "object",
            "properties": {k: c[0] if len(c) == 1 else {"anyOf": c} for k, c in choices.items()},
            "required": sorted(required),
        }

    def _gather(self, node: Any, choices: dict[str, list[Any]]) -> set[str]:
        """Add the properties of `node` to `choices`, and return the keys it always requires."""
        if not isinstance(node, dict):
            return set()
        for key, spec in node.get("properties", {}).items():
            if spec not in choices.setdefault(key, []):
                choices[key].append(spec)
        required = set(node.get("required", ()))
        ref = node.get("$ref", "#")
        if ref not in self._followed:
            self._followed.add(ref)
            required |= self._gather(resolve_ref(self._root, ref), choices)
        for keyword in _COMBINATORS:
            by_branch = [self._gather(branch, choices) for branch in node.get(keyword, ())]
            if by_branch:
                combine = set.union if keyword == "allOf" else set.intersection
                required |= combine(*by_branch)
        return required


def _may_be(node: Schema, kind: str, default: bool = False) -> bool:
    if "type" not in node:
        return default
    return kind in node["type"] if isinstance(node["type"], list) else bool(node["type"] == kind)
