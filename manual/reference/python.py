"""The Python page: each public name with its public members, from the docstrings."""

import inspect
import re
import typing
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from importlib import import_module
from inspect import Parameter
from typing import Any

from manual.markdown import fenced, table
from manual.problems import report
from manual.reference.calls import Calls
from manual.reference.docstrings import Docstring
from manual.reference.links import Links
from manual.reference.signatures import parameters, type_text
from manual.reference.source import attribute_docstring
from manual.reference.subjects import names_by_subject
from mcpbridge.core.exports import EXPORTS
from tests.promises.surface import INTERNAL, public_members, returned_classes

_VARIANT = re.compile(r"The a?sync variant of `\w+`\.")


def python_reference() -> str:
    return "\n\n".join(_Page().blocks())


class _Page:
    def __init__(self) -> None:
        self._subjects = names_by_subject()
        self._public = {name: value for names in self._subjects.values() for name, value in names.items()}
        self._returned = returned_classes()
        anchors = {cls.__name__: cls.__name__ for cls in self._returned}
        anchors |= {name: f"mcpbridge.{name}" for name in self._public if name != "from_dict"}  # also a method
        self._links = Links(anchors)
        self._calls = Calls(self._public, self._links)
        self._described: dict[tuple[str, str], str] = {}
        """The anchor of each member so far, by its name and docstring. An inherited one only links there."""

    def blocks(self) -> Iterator[str]:
        index = []
        for subject, names in self._subjects.items():
            index.append((subject, ", ".join(f"[`{_title(name)}`](#mcpbridge.{name})" for name in names)))
        yield table(["Subject", "Names"], index)
        for subject, names in self._subjects.items():
            yield f"## {subject} {{#{'-'.join(re.findall('[a-z]+', subject.lower()))}}}"
            for name, value in names.items():
                yield f"### `{_title(name)}` {{#mcpbridge.{name}}}"
                yield from self._entry(name, value)
        yield "## What functions return"
        yield "You read these objects, and do not import or construct them."
        for cls, members in self._returned.items():
            yield f"### `{cls.__name__}` {{#{cls.__name__}}}"
            yield self._links.in_text(_own_docstring(cls.__name__, cls).text)
            yield from self._members(cls.__name__, cls, members, cls.__name__)

    def _entry(self, name: str, value: Any) -> Iterator[str]:
        module, _, short = f"mcpbridge.{name}".rpartition(".")
        if module != "mcpbridge":
            yield f"Import it from `{module}`."
        if typing.get_origin(value) is not None:
            text = attribute_docstring(import_module(EXPORTS[name]), name)
            yield fenced(f"{name} = {type_text(value, keeps_aliases=False)}", "python")
            yield self._links.in_text(_required(name, text))
        elif isinstance(value, type):
            yield from self._class(name, value)
        else:
            yield from self._calls.blocks(name, {short: value}, _own_docstring(name, value))
            members = [member for member in dir(value) if not member.startswith("_")]
            yield from self._members(name, value, members, f"mcpbridge.{name}")

    def _class(self, name: str, cls: type) -> Iterator[str]:
        docstring = _own_docstring(name, cls)
        is_error = issubclass(cls, BaseException)
        bases = list(cls.__bases__) if is_error else [base for base in cls.__mro__[1:] if self._is_public(base)][:1]
        if bases:
            yield self._links.in_text(f"A subclass of {' and '.join(f'`{base.__name__}`' for base in bases)}.")
        if is_error or name in INTERNAL:
            yield self._links.in_text(docstring.text)
            types = {each.name: each.annotation for each in parameters(cls)} if docstring.arguments else {}
            rows = [self._calls.row(each, types[each], text) for each, text in docstring.arguments.items()]
            yield table(["Attribute", "Meaning"], rows)
        else:
            if is_dataclass(cls) and bases:  # its constructor takes its base's fields too
                docstring.arguments = Docstring.of(bases[0].__doc__).arguments | docstring.arguments
            yield from self._calls.blocks(name, {cls.__name__: cls}, docstring)
        members = public_members(name, cls)
        if bases:
            members = [each for each in members if _member_docstring(cls, each) != _inherited_docstring(bases[0], each)]
        yield from self._members(name, cls, members, f"mcpbridge.{name}")

    def _is_public(self, cls: type) -> bool:
        return self._public.get(cls.__name__) is cls

    def _members(self, name: str, owner: Any, members: list[str], anchor: str) -> Iterator[str]:
        attributes, inherited = [], []
        methods: list[str] = []
        for member in members:
            value = getattr(owner, member, None)
            text = _required(f"{name}.{member}", _member_docstring(owner, member))
            if inspect.isroutine(value) and not value.__module__.startswith("mcpbridge."):
                inherited.append(f"`{member}`")  # from the standard library, as a mapping's `get` is
                continue
            if not inspect.isroutine(value):
                attributes.append(self._calls.row(member, _attribute_type(owner, member), text))
                continue
            twin = member.removesuffix("_async") if member.endswith("_async") else f"{member}_async"
            if twin in members and _VARIANT.fullmatch(text):
                continue  # it is shown with its twin
            together = [member]
            if twin in members and _VARIANT.fullmatch(_member_docstring(owner, twin)):
                together = sorted([member, twin])
            own_anchor = f"{anchor}.{together[0]}"
            first_anchor = self._described.setdefault((member, text), own_anchor)
            if first_anchor != own_anchor:
                inherited += [f"[`{each}`](#{first_anchor})" for each in together]
                continue
            methods.append(f"#### `{name.rpartition('.')[2]}.{together[0]}` {{#{own_anchor}}}")
            functions = {each: getattr(owner, each) for each in together}
            methods += self._calls.blocks(f"{name}.{member}", functions, Docstring.of(text))
        yield table(["Attribute", "Meaning"], attributes)
        if inherited:
            yield f"It also has {', '.join(inherited)}."
        yield from methods


def _title(name: str) -> str:
    return name.removeprefix("integrations.")


def _required(name: str, docstring: str) -> str:
    if not docstring:
        report(f"{name} has no docstring.")
    return docstring


def _own_docstring(name: str, value: Any) -> Docstring:
    text = value.__doc__ or ""
    if is_dataclass(value) and text.startswith(f"{name}("):  # which the decorator made up
        text = ""
    return Docstring.of(_required(name, text))


def _member_docstring(owner: Any, member: str) -> str:
    value = getattr(owner, member, None)
    if inspect.isroutine(value) or isinstance(value, property):
        return inspect.getdoc(value) or ""
    return attribute_docstring(owner, member)


def _inherited_docstring(base: type, member: str) -> str | None:
    return _member_docstring(base, member) if hasattr(base, member) else None


def _attribute_type(owner: type, member: str) -> Any:
    value = getattr(owner, member, None)
    if isinstance(value, property) and value.fget:
        return inspect.signature(value.fget).return_annotation
    if is_dataclass(owner):
        return {each.name: each.type for each in fields(owner)}.get(member, Parameter.empty)
    return Parameter.empty
