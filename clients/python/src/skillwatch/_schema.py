"""Turns a Python type into a JSON Schema and a reader of JSON values, and a Python value into JSON.

An error names the place of a bad value and never the value, which may be a secret.
"""

import contextlib
import dataclasses
import enum
import json
import operator
import re
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Union
from uuid import UUID

from ._errors import ParamError, validation_problems

Schema = dict[str, Any]
NO_DEFAULT = object()

_SCALARS: dict[object, str] = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_TEXT_TYPES: dict[object, tuple[Schema, Callable[[str], object]]] = {
    # Python 3.10 reads no `Z`.
    datetime: ({"format": "date-time"}, lambda text: datetime.fromisoformat(re.sub("[Zz]$", "+00:00", text))),
    date: ({"format": "date"}, date.fromisoformat),
    time: ({"format": "time"}, lambda text: time.fromisoformat(re.sub("[Zz]$", "+00:00", text))),
    UUID: ({"format": "uuid"}, UUID),
    Decimal: ({"pattern": r"^-?\d+(\.\d+)?$"}, Decimal),
    Path: ({}, Path),
}
_COLLECTIONS: dict[object, Callable[[list[Any]], object]] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    frozenset: frozenset,
    tuple: tuple,
}
# The constraints of pydantic and annotated-types, by the attribute that holds each.
_LIMITS: dict[str, tuple[str, Callable[[Any, Any], object]]] = {
    "ge": ("minimum", operator.ge),
    "gt": ("exclusiveMinimum", operator.gt),
    "le": ("maximum", operator.le),
    "lt": ("exclusiveMaximum", operator.lt),
    "min_length": ("minLength", lambda value, limit: len(value) >= limit),
    "max_length": ("maxLength", lambda value, limit: len(value) <= limit),
    "pattern": ("pattern", lambda value, limit: re.search(limit, value)),
}


class UnsupportedTypeError(TypeError):
    """JSON cannot carry a type."""


@dataclass(frozen=True)
class Shape:
    """A type's schema. `read` takes a JSON value and its path, and returns it as that type or raises ParamError."""

    schema: Schema
    read: Callable[[Any, str], Any]


@dataclass(frozen=True)
class Field:
    name: str
    shape: Shape
    is_required: bool
    default: object = NO_DEFAULT
    description: str | None = None


def is_pydantic_field(value: object) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def to_json(value: Any) -> Any:
    """`value` as plain lists, dicts and scalars. Raises TypeError if JSON cannot carry it."""
    if isinstance(value, enum.Enum):
        return to_json(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {to_json(key): to_json(item) for key, item in value.items()}
    if isinstance(value, abc.Set):
        # Sorted, so that equal results are equal text in every process.
        return sorted(map(to_json, value), key=lambda item: (0, item) if type(item) in (int, float) else (1, str(item)))
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal | PurePath):
        return str(value)
    if hasattr(value, "tolist"):
        return to_json(value.tolist())
    if isinstance(value, abc.Collection) and not isinstance(value, bytes | bytearray):
        return [to_json(item) for item in value]
    raise TypeError(f"JSON cannot carry a {type(value).__name__}")


def _must_be(path: str, what: str) -> ParamError:
    return ParamError(f"{path or 'the parameters'} must be {what}")


def _scalar(kind: object) -> Shape:
    def read(value: Any, path: str) -> Any:
        if type(value) is kind:
            return value
        # JSON has one kind of number.
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        if kind is float and type(value) is int and abs(value) <= sys.float_info.max:
            return float(value)
        raise _must_be(path, f"of type {_SCALARS[kind]}")

    return Shape({"type": _SCALARS[kind]}, read)


def _choice(options: Sequence[object]) -> Shape:
    values = [to_json(option) for option in options]

    def read(value: Any, path: str) -> Any:
        for option, allowed in zip(options, values, strict=True):
            if value == allowed and isinstance(value, bool) == isinstance(allowed, bool):
                return option
        raise _must_be(path, f"one of {json.dumps(values, ensure_ascii=False)}")

    kind, *others = {_SCALARS.get(type(value)) for value in values}
    return Shape({"enum": values} if others or not kind else {"type": kind, "enum": values}, read)


def _union(members: list[Shape]) -> Shape:
    def read(value: Any, path: str) -> Any:
        problems = []
        # So that `float | int` keeps 1 an int, a member of the value's own type goes first.
        for member in sorted(members, key=lambda one: one.schema != {"type": _SCALARS.get(type(value))}):
            try:
                return member.read(value, path)
            except ParamError as problem:
                if member.schema != {"type": "null"}:
                    problems.append(str(problem))
        raise ParamError(", or ".join(dict.fromkeys(problems)))

    return Shape({"anyOf": [member.schema for member in members]}, read)


def or_null(shape: Shape) -> Shape:
    """For a value whose default is None, whether or not its type says so."""
    if not shape.schema or any(one.get("type") == "null" for one in shape.schema.get("anyOf", [shape.schema])):
        return shape
    union = _union([shape, _scalar(type(None))])
    return Shape({key: text for key, text in shape.schema.items() if key == "description"} | union.schema, union.read)


def _constrained(shape: Shape, notes: Sequence[Any]) -> Shape:
    schema = dict(shape.schema)
    kinds = [one.get("type") for one in schema.get("anyOf", [schema])]
    unit = "Items" if "array" in kinds else "Properties" if "object" in kinds else "Length"
    limits = []
    for note in notes:
        if isinstance(description := getattr(note, "description", note), str):
            schema["description"] = description
        for constraint in note.metadata if is_pydantic_field(note) else [note]:
            for attribute, (keyword, holds) in _LIMITS.items():
                if isinstance(limit := getattr(constraint, attribute, None), int | float | str):
                    keyword = keyword.replace("Length", unit)
                    schema[keyword] = limit
                    limits.append((keyword, holds, limit))

    def read(value: Any, path: str) -> Any:
        value = shape.read(value, path)
        for keyword, holds, limit in limits:
            # As in JSON Schema, a limit says nothing of a value of another type.
            with contextlib.suppress(TypeError):
                if not holds(value, limit):
                    raise _must_be(path, f"within its {keyword} of {limit}")
        return value

    return Shape(schema, read)


class Shapes:
    """Makes the shapes for one schema. A result's schema is the looser, since a false alarm would follow from it."""

    def __init__(self, local_names: Mapping[str, Any], is_output: bool) -> None:
        self._locals = local_names
        self._is_output = is_output
        self._definitions: Schema = {}
        self._classes: dict[object, Shape] = {}
        # The classes that are being read, with the name of the definition of each that refers to itself.
        self._open: dict[object, str | None] = {}

    def document(self, shape: Shape) -> Schema:
        return {**shape.schema, "$defs": self._definitions} if self._definitions else shape.schema

    def of(self, hint: Any) -> Shape:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any or hint is object or isinstance(hint, typing.TypeVar):
            return Shape({}, lambda value, _: value)
        if origin is Annotated:
            return _constrained(self.of(arguments[0]), arguments[1:])
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final"):
            return self.of(arguments[0])
        if origin is Union or origin is types.UnionType:
            return _union([self.of(member) for member in arguments])
        if origin is Literal:
            return _choice(arguments)
        if hasattr(hint, "__supertype__"):
            return self.of(hint.__supertype__)
        if type(hint).__name__ == "TypeAliasType":
            return self._named(hint, lambda: self.of(hint.__value__))
        if hint is None:
            return _scalar(type(None))
        if isinstance(origin, type):
            return self._of_class(origin, arguments)
        raise UnsupportedTypeError(f"JSON cannot carry {hint!r}")

    def _of_class(self, kind: Any, arguments: tuple[Any, ...]) -> Shape:
        if kind in _SCALARS:
            return _scalar(kind)
        if kind in _TEXT_TYPES:
            return self._text(kind)
        if issubclass(kind, enum.Enum) and len(kind):
            return _choice(list(kind))
        if hasattr(kind, "model_json_schema"):
            return self._pydantic_model(kind)
        if dataclasses.is_dataclass(kind):
            return self._named(kind, lambda: self._dataclass(kind))
        if hasattr(kind, "__required_keys__"):
            return self._named(kind, lambda: self._typed_dict(kind))
        if kind is tuple and arguments and arguments[-1] is not ...:
            return self._tuple([self.of(argument) for argument in arguments])
        if kind in _COLLECTIONS:
            return self._array(self.of(arguments[0] if arguments else Any), _COLLECTIONS[kind])
        if kind in (dict, abc.Mapping, abc.MutableMapping):
            key, item = arguments or (Any, Any)
            return self._mapping(self.of(key), self.of(item))
        raise UnsupportedTypeError(f"JSON cannot carry a {kind.__name__}")

    def _text(self, kind: Any) -> Shape:
        keywords, parse = _TEXT_TYPES[kind]

        def read(value: Any, path: str) -> Any:
            with contextlib.suppress(ValueError, ArithmeticError):
                if isinstance(value, str) or (kind is Decimal and type(value) in (int, float)):
                    return parse(str(value))
            raise _must_be(path, f"a {keywords.get('format', kind.__name__.lower())} as a string")

        # Python also writes a time with no zone, which the format does not allow.
        return Shape({"type": "string"} if self._is_output else {"type": "string", **keywords}, read)

    def _array(self, item: Shape, make: Callable[[list[Any]], object]) -> Shape:
        def read(value: Any, path: str) -> Any:
            if not isinstance(value, list):
                raise _must_be(path, "of type array")
            items = [item.read(one, f"{path}[{index}]") for index, one in enumerate(value)]
            try:
                return make(items)
            except TypeError:
                raise _must_be(path, "an array of scalars") from None

        return Shape({"type": "array", "items": item.schema}, read)

    def _tuple(self, items: list[Shape]) -> Shape:
        def read(value: Any, path: str) -> Any:
            if not isinstance(value, list) or len(value) != len(items):
                raise _must_be(path, f"an array of {len(items)} items")
            return tuple(item.read(value[index], f"{path}[{index}]") for index, item in enumerate(items))

        schemas = [item.schema for item in items]
        return Shape({"type": "array", "prefixItems": schemas, "minItems": len(items), "maxItems": len(items)}, read)

    def _mapping(self, key: Shape, item: Shape) -> Shape:
        def read_key(text: str, path: str) -> Any:
            is_number = key.schema.get("type") == "integer" and re.fullmatch(r"-?\d{1,100}", text)
            return key.read(int(text) if is_number else text, f"each key of {path}")

        def read(value: Any, path: str) -> Any:
            if not isinstance(value, dict):
                raise _must_be(path, "of type object")
            return {read_key(name, path): item.read(one, f"{path}.{name}") for name, one in value.items()}

        return Shape({"type": "object", "additionalProperties": item.schema or True}, read)

    def object_of(self, fields: Sequence[Field], rest: Shape | None = None) -> Shape:
        """An object that is read into a dict. It may have other keys only if `rest` gives their shape."""
        shapes = {field.name: field.shape for field in fields}
        required = [field.name for field in fields if field.is_required]
        schema: Schema = {"type": "object", "properties": {}}
        for field in fields:
            described = {"description": field.description} if field.description else {}
            one = schema["properties"][field.name] = described | field.shape.schema
            if field.default is not NO_DEFAULT and not self._is_output:
                with contextlib.suppress(TypeError, ValueError):
                    one["default"] = json.loads(json.dumps(to_json(field.default), allow_nan=False))
        if required:
            schema["required"] = required
        if not self._is_output:
            schema["additionalProperties"] = (rest.schema or True) if rest else False

        def read(value: Any, path: str) -> Any:
            if not isinstance(value, dict):
                raise _must_be(path, "of type object")
            prefix = f"{path}." if path else ""
            for name in required:
                if name not in value:
                    raise ParamError(f"{prefix}{name} is required")
            values = {}
            for name, one in value.items():
                shape = shapes.get(name, rest)
                if shape is None:
                    raise ParamError(f"{prefix}{name} is not a known parameter")
                values[name] = shape.read(one, prefix + name)
            return values

        return Shape(schema, read)

    def _named(self, kind: Any, make: Callable[[], Shape]) -> Shape:
        """A class's shape is written in place. One that contains itself also gets a definition to refer to."""
        if kind in self._open:
            name = self._open[kind] = self._open[kind] or self._reserve(kind.__name__)
            return Shape({"$ref": f"#/$defs/{name}"}, lambda value, path: self._classes[kind].read(value, path))
        if kind not in self._classes:
            self._open[kind] = None
            try:
                self._classes[kind] = make()
            finally:
                definition = self._open.pop(kind)
            if definition:
                self._definitions[definition] = self._classes[kind].schema
        return self._classes[kind]

    def _reserve(self, name: str) -> str:
        while name in self._definitions:
            name += "_"
        self._definitions[name] = {}
        return name

    def _hints(self, kind: Any) -> dict[str, Any]:
        # The class's own module comes first, as the decorator may be in another that uses a name differently.
        module = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
        names = {**module, **self._locals} if "<locals>" in kind.__qualname__ else {**self._locals, **module}
        try:
            return typing.get_type_hints(kind, localns={**names, kind.__name__: kind}, include_extras=True)
        except Exception as error:
            raise UnsupportedTypeError(f"the types in {kind.__name__} cannot be read ({error})") from None

    def _dataclass(self, kind: Any) -> Shape:
        hints = self._hints(kind)
        fields = []
        for field in dataclasses.fields(kind):
            has_default = field.default is not dataclasses.MISSING
            is_optional = has_default or field.default_factory is not dataclasses.MISSING
            if field.init or self._is_output:
                shape = self.of(hints[field.name])
                shape = or_null(shape) if field.default is None else shape
                default = field.default if has_default else NO_DEFAULT
                fields.append(Field(field.name, shape, self._is_output or not is_optional, default))
        members = self.object_of(fields)

        def read(value: Any, path: str) -> Any:
            values = members.read(value, path)
            try:
                return kind(**values)
            except ValueError as error:
                raise ParamError(f"{path}: {validation_problems(error)}") from None

        return Shape(members.schema, read)

    def _typed_dict(self, kind: Any) -> Shape:
        fields = []
        for name, hint in self._hints(kind).items():
            # The class cannot see these marks in annotations that are strings.
            bare = typing.get_args(hint)[0] if typing.get_origin(hint) is Annotated else hint
            mark = getattr(typing.get_origin(bare), "_name", None)
            is_required = mark == "Required" or (mark != "NotRequired" and name in kind.__required_keys__)
            fields.append(Field(name, self.of(hint), is_required))
        return self.object_of(fields)

    def _pydantic_model(self, kind: Any) -> Shape:
        # Two models may each have a part of the same name, so later ones get a prefix.
        prefix = f"{len(self._definitions)}_" if self._definitions else ""
        mode = "serialization" if self._is_output else "validation"
        try:
            schema = dict(kind.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}", mode=mode))
        except Exception as error:
            raise UnsupportedTypeError(f"{kind.__name__} has no JSON Schema ({error})") from None
        self._definitions |= {prefix + name: one for name, one in schema.pop("$defs", {}).items()}

        def read(value: Any, path: str) -> Any:
            try:
                return kind.model_validate_json(json.dumps(value))
            except ValueError as error:
                raise ParamError(f"{path}: {validation_problems(error)}") from None

        return Shape(schema, read)
