"""How one constructor, function or method is shown: its signature, its arguments and its errors."""

import inspect
import re
from collections.abc import Iterator, Mapping
from inspect import Parameter
from typing import Any

from manual.markdown import fenced, table
from manual.problems import report
from manual.reference.docstrings import Docstring
from manual.reference.links import Links
from manual.reference.signatures import call_text, default_when_absent, parameters, type_text, unpacked

_CODE_NAME = re.compile(r"`(\w+)`")


class Calls:
    def __init__(self, public: Mapping[str, Any], links: Links) -> None:
        self._public, self._links = public, links

    def blocks(self, name: str, functions: Mapping[str, Any], docstring: Docstring) -> Iterator[str]:
        """Describe a callable, or a sync and an async one that share a docstring.

        Args:
            name: What a problem with it is reported under.
            functions: The callables, by the name that their signature shows.
            docstring: What explains them.
        """
        yield fenced("\n".join(self._signature(*each, docstring) for each in functions.items()), "python")
        yield self._links.in_text(docstring.text)
        taken = {each.name: each for function in functions.values() for each in parameters(function)}
        rows = [row for each in taken.values() for row in self._rows(name, each, taken, docstring)]
        yield table(["Argument", "Meaning"], rows)
        if docstring.returns:
            yield f"**Returns:** {self._links.in_text(docstring.returns)}"
        if docstring.raises:
            yield "**Raises:**"
            yield "\n".join(self._links.in_text(f"- `{error}`: {when}") for error, when in docstring.raises)

    def row(self, name: str, annotation: Any, meaning: str) -> tuple[str, str]:
        return f"`{name}`<small>{self._links.in_type(type_text(annotation))}</small>", self._links.in_text(meaning)

    def _signature(self, name: str, function: Any, docstring: Docstring) -> str:
        own = parameters(function)
        shown = [each for each in own if not unpacked(each)]
        for rest in own:
            for option in unpacked(rest):
                if option.name not in [each.name for each in own]:
                    shown.append(option.replace(default=self._default(option, rest, docstring)))
        if isinstance(function, type):
            return call_text(name, shown)
        keyword = "await " if inspect.iscoroutinefunction(function) else ""
        return call_text(keyword + name, shown, inspect.signature(function).return_annotation)

    def _default(self, option: Parameter, rest: Parameter, docstring: Docstring) -> Any:
        home = self._home(option.name, rest.name, docstring)
        named = {each.name: each.default for each in parameters(self._public[home])} if home else {}
        if option.name not in named:
            return default_when_absent(option)
        return ... if option.name in docstring.arguments else named[option.name]  # explained anew, so it differs

    def _rows(
        self, name: str, parameter: Parameter, taken: Mapping[str, Parameter], docstring: Docstring
    ) -> Iterator[tuple[str, str]]:
        options = [each for each in unpacked(parameter) if each.name not in taken]
        if not options:
            if parameter.name in docstring.arguments:
                stars = "**" if parameter.kind is parameter.VAR_KEYWORD else ""
                yield self.row(stars + parameter.name, parameter.annotation, docstring.arguments[parameter.name])
            elif not docstring.mentions(parameter.name):
                report(f"{name} does not explain its argument {parameter.name}.")
            return
        if docstring.mentions(parameter.name):
            return
        borrowed = False
        for option in options:
            if option.name in docstring.arguments:
                yield self.row(option.name, option.annotation, docstring.arguments[option.name])
            elif self._home(option.name, parameter.name, docstring):
                borrowed = True
            else:
                report(f"{name} does not explain its argument {option.name}.")
        if borrowed:
            yield "The others", self._links.in_text(docstring.arguments[parameter.name])

    def _home(self, option: str, rest: str, docstring: Docstring) -> str | None:
        """The public name that explains an option, where `rest` is described as in "`Tool`'s optional arguments"."""
        for name in _CODE_NAME.findall(docstring.arguments.get(rest, "")):
            if name in self._public:
                theirs = Docstring.of(self._public[name].__doc__)
                return name if option in theirs.arguments else self._home(option, "options", theirs)
        return None
