"""Reads a function's description and schemas from its signature and docstring, and checks arguments against them."""

import contextlib
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any

from ._errors import ParamError
from ._schema import NO_DEFAULT, Field, Shapes, UnsupportedTypeError, is_pydantic_field, or_null

_PARAMETER_HEADING = re.compile(r"(args|arguments|parameters|params|keyword args|keyword arguments)(:?)", re.I)
_OTHER_HEADING = re.compile(r"(returns?|yields?|raises|examples?|notes?|see also)(:?)", re.I)
_SPHINX_FIELD = re.compile(r":(\w+)(?: [^:]*?(\w+))?:\s*(.*)")
_ENTRY = re.compile(r"(?:[-*] )?[*`]*(\w+)`?\s*(?:\(.*?\))?\s*(?::\s*(.*))?")


def read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, from a docstring in Google's, NumPy's or Sphinx's style."""
    lines = [*docstring.splitlines(), ""]
    description: list[str] = []
    parameters: dict[str, list[str]] = {}
    section, is_numpy = "description", False
    entry: list[str] = []
    entry_indent: int | None = None
    for line, following in zip(lines, lines[1:], strict=False):
        text, indent = line.strip(), len(line) - len(line.lstrip())
        is_underlined = following.strip().startswith("---")
        heading = _PARAMETER_HEADING.fullmatch(text) or _OTHER_HEADING.fullmatch(text)
        if heading and indent == 0 and (heading[2] or is_underlined):
            section = "parameters" if heading.re is _PARAMETER_HEADING else "other"
            is_numpy, entry, entry_indent = is_underlined, [], None
        elif field := _SPHINX_FIELD.fullmatch(line):
            section, entry = "fields", [field[3]]
            if field[2] and field[1] in ("param", "parameter", "arg", "keyword"):
                parameters[field[2]] = entry
        elif section == "description":
            description.append(line)
        elif section != "other" and text.strip("-"):
            if entry_indent is None:
                entry_indent = indent
            if section == "fields" or indent > entry_indent:
                entry.append(text)
            elif indent == entry_indent and (named := _ENTRY.fullmatch(text)):
                # In NumPy's style, what follows the colon is the type.
                entry = parameters[named[1]] = [] if is_numpy else [named[2] or ""]
            else:
                entry = []
    return "\n".join(description).strip(), {name: " ".join(words).strip() for name, words in parameters.items()}


class Signature:
    """Raises TypeError for a function that JSON cannot call."""

    def __init__(self, function: Callable[..., Any], name: str, local_names: Mapping[str, Any]) -> None:
        plain = inspect.unwrap(getattr(function, "func", function))
        if inspect.isgeneratorfunction(plain) or inspect.isasyncgenfunction(plain):
            raise TypeError(f"{name} is a generator, and a skill has one result")
        self._signature = inspect.signature(function)
        self._globals = getattr(plain if inspect.isroutine(plain) else plain.__call__, "__globals__", {})
        self._locals = dict(local_names)
        self.description, described = read_docstring(inspect.getdoc(plain) or "")

        shapes = Shapes(self._locals, is_output=False)
        self._fields: list[Field] = []
        # These are defaults that a call must pass, because Python's own is pydantic's description of the parameter.
        self._pydantic_defaults: dict[str, Any] = {}
        rest = None
        for position, parameter in enumerate(self._signature.parameters.values()):
            if position == 0 and parameter.name in ("self", "cls"):
                raise TypeError(f"{name} is a method, so announce it once it is bound: health.skill()(instance.{name})")
            try:
                if parameter.kind is Parameter.VAR_KEYWORD:
                    rest = shapes.of(self._resolve(parameter.annotation))
                elif parameter.kind is not Parameter.VAR_POSITIONAL:
                    self._fields.append(self._field(parameter, shapes, described.get(parameter.name)))
            except UnsupportedTypeError as error:
                # One with a default, such as a database's handle, is not for callers to set.
                if parameter.default is Parameter.empty:
                    raise TypeError(f"the parameter {parameter.name!r} of {name}: {error}") from None
        self._params = shapes.object_of(self._fields, rest)
        self.input_schema = shapes.document(self._params)

        self.output_schema = None
        with contextlib.suppress(UnsupportedTypeError):
            shapes = Shapes(self._locals, is_output=True)
            self.output_schema = shapes.document(shapes.of(self._resolve(self._signature.return_annotation))) or None

    def _resolve(self, annotation: object) -> object:
        if annotation is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return typing.get_type_hints(holder, self._globals, self._locals, include_extras=True)["it"]
        except Exception as error:
            raise UnsupportedTypeError(f"its type cannot be read when the function is defined ({error})") from None

    def _field(self, parameter: Parameter, shapes: Shapes, description: str | None) -> Field:
        annotation, default = self._resolve(parameter.annotation), parameter.default
        if is_pydantic_field(default):
            annotation = Annotated[annotation, default]
            if not default.is_required():
                self._pydantic_defaults[parameter.name] = default
            default = Parameter.empty if default.is_required() else default.get_default(call_default_factory=True)
        shape = or_null(shapes.of(annotation)) if default is None else shapes.of(annotation)
        is_required = default is Parameter.empty
        return Field(parameter.name, shape, is_required, NO_DEFAULT if is_required else default, description)

    def bind(self, params: object) -> inspect.BoundArguments:
        """The arguments for a call with `params`, as the types that the function names. Raises ParamError."""
        values = self._params.read(params, "")
        arguments = self._signature.bind_partial()
        for field in self._fields:
            if field.name in values:
                arguments.arguments[field.name] = values.pop(field.name)
            elif default := self._pydantic_defaults.get(field.name):
                arguments.arguments[field.name] = default.get_default(call_default_factory=True)
        for parameter in self._signature.parameters.values():
            if parameter.kind is Parameter.VAR_KEYWORD:
                arguments.arguments[parameter.name] = values
            elif parameter.name in values:
                raise ParamError(f"{parameter.name} is not a known parameter")
        arguments.apply_defaults()
        return arguments
