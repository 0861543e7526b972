"""A JSON schema of scenarios, by which editors complete keys and mark wrong ones."""

import ast
import functools
import inspect
import itertools
import json
import textwrap
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from gossipnet.algorithms import METHODS, find_method
from gossipnet.data.table import NAMES
from gossipnet.network.codecs import CODECS
from gossipnet.network.table import PROFILES
from gossipnet.problems import LOSS_CLASSES
from gossipnet.problems.table import BUILT_IN_LOSSES
from gossipnet.study.tables import ScenarioTable
from gossipnet.topology import GENERATORS

_SUGGESTED: dict[str, Any] = {
    "source": NAMES,
    "loss": [*BUILT_IN_LOSSES, *LOSS_CLASSES],
    "graph": GENERATORS,
    "profile": PROFILES,
    "codec": CODECS,
    "name": METHODS,
}
_OPEN = ("ProblemTable", "Optimizer")
"""These take further keys."""
_FILLED_IN = ("NetworkTable",)


@functools.cache
def field_meanings(table: type) -> dict[str, str]:
    """The docstrings under its fields. pydantic could read them, but at every import."""
    meanings = {}
    for base in reversed(table.__mro__):
        if base.__module__.startswith("gossipnet."):
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for field, text in itertools.pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                    meanings[ast.unparse(field.target)] = " ".join(
                        ast.literal_eval(text.value).split()
                    )
    return meanings


class _AsWritten(GenerateJsonSchema):
    """As a file has the values, before any validator has read them."""

    def function_before_schema(self, schema: Any) -> Any:
        inner = super().function_before_schema(schema)
        has_unit = inner.get("type") == "number"
        return {"anyOf": [inner, {"type": "string"}]} if has_unit else inner

    def model_schema(self, schema: Any) -> Any:
        found, table = super().model_schema(schema), schema["cls"]
        found.pop("description", None)
        found["additionalProperties"] = table.__name__ in _OPEN
        if table.__name__ in _FILLED_IN:
            found.pop("required", None)
        for key, own in found.get("properties", {}).items():
            own.pop("title", None)
            own |= {"description": text} if (text := field_meanings(table).get(key)) else {}
            own |= {"examples": list(_SUGGESTED[key])} if key in _SUGGESTED else {}
        return found

    def emit_warning(self, kind: Any, detail: str) -> None:
        """A default that is no JSON is just left out."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Any:
        return {}


def _schema_of(table: type[BaseModel]) -> dict[str, Any]:
    return table.model_json_schema(schema_generator=_AsWritten)


def _method(name: str) -> dict[str, Any]:
    """A list sweeps a key, and a preset or `at` may stand in for a required one."""
    keys: dict[str, Any] = {key: {} for key in ("name", "label", "preset", "at")}
    for key, own in _schema_of(find_method(name))["properties"].items():
        about = {
            word: own.pop(word) for word in ("description", "default", "examples") if word in own
        }
        is_simple = "$ref" not in json.dumps(own)
        keys[key] = about | ({"anyOf": [own, {"type": "array", "items": own}]} if is_simple else {})
    return {
        "if": {"properties": {"name": {"const": name}}, "required": ["name"]},
        "then": {"properties": keys, "additionalProperties": False},
    }


def schema_text() -> str:
    schema = _schema_of(ScenarioTable)
    schema["title"] = "A gossipnet scenario"
    name = {"type": "string", "examples": list(METHODS), "description": 'Or "file.py:Class".'}
    entry = {"type": "object", "required": ["name"], "properties": {"name": name}}
    schema["properties"]["algorithm"]["items"] = entry | {"allOf": list(map(_method, METHODS))}
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#"} | schema, indent=1)
