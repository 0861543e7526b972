"""The base of every scenario table: frozen, validated, and strict about key names."""

from collections.abc import Iterator
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from gossipnet.errors import InputError, unknown


class Table(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        return cls.check_keys(given)

    @classmethod
    def check_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key, value in given.items():
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
                if type(value) is bool and _takes_only_numbers(cls.model_fields[key].annotation):
                    raise ValueError(f"{key} should be a number, not {str(value).lower()}")
        return given

    @classmethod
    def parse(cls, given: Any, where: str = "") -> Self:
        """Validate `given`, or raise an InputError that names the key under `where`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(_explain(error, given, where)) from None


def _takes_only_numbers(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        return _takes_only_numbers(get_args(annotation)[0])
    kinds = [kind for kind in get_args(annotation) if kind is not type(None)]
    is_optional = len(kinds) == 1 and len(get_args(annotation)) == 2
    return _takes_only_numbers(kinds[0]) if is_optional else annotation in (int, float)


def chosen_keys(table: BaseModel, prefix: str = "") -> set[str]:
    """The dotted keys that were given, with other values than their defaults."""
    keys = set()
    for name in table.model_fields_set:
        value, field = getattr(table, name), type(table).model_fields.get(name)
        default = field and field.default
        if isinstance(value, BaseModel):
            inner = chosen_keys(value, f"{prefix}{name}.")
            keys |= inner | ({prefix + name} if inner else set())
        elif isinstance(value, dict):
            keys |= {prefix + name, *_dotted_keys(value, f"{prefix}{name}.")}
        elif type(value) is not type(default) or value != default:
            keys.add(prefix + name)
    return keys


def _dotted_keys(table: dict[Any, Any], prefix: str) -> Iterator[str]:
    for name, value in table.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _dotted_keys(value, f"{prefix}{name}.")


def _explain(error: ValidationError, given: Any, where: str) -> str:
    # A union reports once per member: the member that got furthest says the most.
    problems = error.errors()
    own = [problem for problem in problems if problem["type"] == "value_error"]
    problem = own[0] if own else max(problems, key=lambda problem: len(problem["loc"]))
    path = [where] if where else []
    for part in problem["loc"]:
        given = dict(enumerate(given)) if isinstance(given, list) else given
        if isinstance(given, dict) and part in given:
            given = given[part]
        elif not (problem["type"] == "missing" and part == problem["loc"][-1]):
            continue
        path.append(str(part))
    if problem["type"] == "missing":
        reason = "is required"
    elif problem["type"] == "model_type":
        reason = f"should be a table of keys, not {problem['input']!r:.60}"
    elif problem["type"] == "too_short" and not problem["input"]:
        reason = "should not be empty"
    elif own:
        reason = problem["msg"].removeprefix("Value error, ")
    else:
        reason = f"{problem['msg'].replace('Input s', 's', 1)}, not {problem['input']!r:.60}"
    return f"{'.'.join(path)}: {reason}" if path else reason
