"""From a call's arguments to all of a request but its server and credentials. Wrong arguments give no draft."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolArgumentError
from mcpbridge.core.schema.validation import Validator
from mcpbridge.core.text import shorten, suggest
from mcpbridge.openapi.calls import bodies, styles
from mcpbridge.openapi.description import media
from mcpbridge.openapi.description.api import Route
from mcpbridge.openapi.description.arguments import Body
from mcpbridge.openapi.description.operations import VARIABLE, Parameter
from mcpbridge.openapi.description.schemas import Definitions
from mcpbridge.tools.outputs import json_text

_IN_A_PATH = "/%:@!$&'()*+,;="


@dataclass
class Draft:
    method: str
    path: str = ""
    path_values: dict[str, str] = field(default_factory=dict)
    query: list[str] = field(default_factory=list)
    """Its parts, each percent-encoded."""
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[styles.Pair] = field(default_factory=list)
    content: bytes | None = None


class Drafter:
    """For one operation. Its schemas are compiled at its first call."""

    def __init__(self, route: Route, definitions: Definitions) -> None:
        self._route, self._arguments, self._definitions = route, route.arguments, definitions
        self._known: Json = route.arguments.schema["properties"]

    @cached_property
    def _validator(self) -> Validator:
        return Validator(self._definitions.standalone(self._arguments.schema))

    @cached_property
    def _body_validator(self) -> Validator:
        assert self._arguments.body is not None
        return Validator(self._definitions.standalone(self._arguments.body.schema))

    def draft(self, given: Json) -> Draft:
        """Raises ToolArgumentError, whose text is the end of a sentence."""
        arguments = self._checked(self._respelled(given))
        draft = Draft(self._route.method, headers={"Accept": self._route.accept})
        template, _, fixed_query = self._route.path.partition("#")[0].partition("?")
        for name, parameter in self._arguments.parameters.items():
            if parameter.location == "path" or arguments.get(name) is not None:
                self._add(draft, name, parameter, arguments.get(name))
        draft.path = _path(template, draft.path_values)
        if fixed_query:
            draft.query.insert(0, _filled(fixed_query, draft.path_values))
        if self._arguments.body is not None:
            self._add_body(draft, self._arguments.body, arguments)
        return draft

    def _respelled(self, given: Json) -> Json:
        """A program may use the description's own name for an argument."""
        arguments: Json = {}
        for key, value in given.items():
            name = self._arguments.respelled.get(key, key)
            if name in arguments:
                raise ToolArgumentError(f"{name} is given twice, under two spellings.")
            arguments[name] = value
        return arguments

    def _checked(self, arguments: Json) -> Json:
        body = self._arguments.body
        unknown = [name for name in arguments if name not in self._known]
        if unknown and not (body is not None and body.takes_more):
            raise ToolArgumentError(f"there is no parameter {shorten(unknown[0])!r}.{suggest(unknown[0], self._known)}")
        if self._validator.accepts(arguments):
            return arguments
        # Models send null for "not given". It is a value only where the description allows it.
        required = self._arguments.schema.get("required", ())
        nulls = [name for name, value in arguments.items() if value is None and name not in required]
        absent = {name for name in nulls if not self._allows_null(name)}
        arguments = self._validator.decode_strings({key: each for key, each in arguments.items() if key not in absent})
        problems = self._validator.problems(arguments)
        if problems:
            raise ToolArgumentError("; ".join(problems))
        return arguments

    def _allows_null(self, name: str) -> bool:
        return Validator(self._definitions.standalone(self._known.get(name, {}))).accepts(None)

    def _add(self, draft: Draft, name: str, parameter: Parameter, value: Any) -> None:
        if parameter.location == "path":
            draft.path_values[parameter.name] = styles.in_path(parameter, value)
            if not draft.path_values[parameter.name]:
                raise ToolArgumentError(f"{name} is part of the path, and so cannot be empty.")
        elif parameter.location == "header":
            draft.headers[parameter.name] = styles.in_header(parameter, value)
        elif parameter.location == "cookie":
            draft.cookies += self._own(name, parameter, styles.in_cookie(parameter, value))
        elif parameter.location == "query":
            draft.query += ["=".join(pair) for pair in self._own(name, parameter, styles.in_query(parameter, value))]
        elif media.is_json(parameter.media_type or ""):
            draft.query.append(styles.escaped(json_text(value)))
        elif isinstance(value, dict):
            draft.query.append(bodies.form_text(value, {}))
        else:
            draft.query.append(quote(styles.text_of(value), safe=_IN_A_PATH + "?"))

    def _own(self, name: str, parameter: Parameter, pairs: list[styles.Pair]) -> list[styles.Pair]:
        others = {each.name for each in self._arguments.parameters.values() if each.location == parameter.location}
        styles.refuse_other_names(name, [unquote(key) for key, _ in pairs], others - {parameter.name})
        return pairs

    def _add_body(self, draft: Draft, body: Body, arguments: Json) -> None:
        if body.whole is not None:
            if body.whole not in arguments or (arguments[body.whole] is None and body.kind != "json"):
                return
            value = arguments[body.whole]
        else:
            value = {name: each for name, each in arguments.items() if name not in self._known}
            value |= {own: arguments[name] for name, own in body.fields.items() if name in arguments}
            if not value and (not body.required or draft.method == "GET"):
                return
            problems = self._body_validator.problems(value)  # for rules that span several fields
            if problems:
                raise ToolArgumentError("; ".join(problems))
        filenames = {own: arguments.get(name) for own, name in body.files.items()}
        draft.content, draft.headers["Content-Type"] = bodies.encoded(body, value, filenames)
        if body.type_argument is not None and arguments.get(body.type_argument) is not None:
            draft.headers["Content-Type"] = styles.single_line(arguments[body.type_argument], body.type_argument)


def _filled(template: str, values: dict[str, str]) -> str:
    pieces = VARIABLE.split(template)
    pieces[::2] = [quote(each, safe=_IN_A_PATH) for each in pieces[::2]]
    pieces[1::2] = [values[name] for name in pieces[1::2]]
    return "".join(pieces)


def _path(template: str, values: dict[str, str]) -> str:
    segments = _filled(template.removeprefix("/"), values).split("/")
    return "".join("/" + ("%2E" * len(each) if each in (".", "..") else each) for each in segments)
