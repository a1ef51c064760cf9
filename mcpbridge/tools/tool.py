"""Something that a model can call."""

import inspect
from collections.abc import Callable, Collection, Mapping
from copy import copy, deepcopy
from typing import Any, Literal, Self, TypedDict

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Content, Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ToolArgumentError, ToolInvocationError, describe
from mcpbridge.core.result import ToolResult, failure_text
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.schema.reshaping import without_properties, wrap_result_schema
from mcpbridge.core.schema.validation import Validator, require_json
from mcpbridge.core.serialization import (
    Serializable,
    deserialize_callable,
    dump_optional,
    load_optional,
    serialize_callable,
)
from mcpbridge.core.state import State
from mcpbridge.core.text import shorten
from mcpbridge.tools import mappings
from mcpbridge.tools.changes import Changing
from mcpbridge.tools.lifecycle import Lifecycle, on_loop_of, warm_up_once
from mcpbridge.tools.outputs import fitting_result, json_value, to_result
from mcpbridge.tools.running import FunctionRunner, Runner, as_failure
from mcpbridge.tools.saving import dump_arguments, load_arguments
from mcpbridge.tools.signatures.hints import Hints, in_mcp_spelling
from mcpbridge.tools.signatures.signature import Signature


class ToolOptions(TypedDict, total=False):
    """The optional arguments that every kind of tool takes."""

    outputs_to_string: Mapping[str, Any] | None
    inputs_from_state: Mapping[str, str] | None
    outputs_to_state: Mapping[str, Mapping[str, Any]] | None
    output_schema: Json | None
    title: str | None
    annotations: Hints | None
    icons: list[Any] | None
    meta: Json | None
    task: bool | Literal["required"]
    rerun: bool


class Tool(Lifecycle, Serializable, Changing):
    """Something that a model can call: a name, a description and a JSON Schema of its arguments.

    It checks each call's arguments against the schema, and then runs your function. To have the schema written for you,
    use `@tool`.

    Args:
        name: What a model calls it.
        description: What a model is told of it.
        parameters: The JSON Schema of its arguments, an object.
        function: The sync function to run.
        async_function: The async function to run. Give either, or both.
        outputs_to_string: What a model reads in place of the whole result. With `{"source": "docs", "handler": f}` it
            reads `f(result["docs"])`; add `"raw_result": True` to let content blocks pass as they are. Several such
            mappings, each under a name, give a JSON object of those parts.
        inputs_from_state: Parameters to fill from the `State`, as `{State key: parameter}`. A model neither sees nor
            sets them. Those that are marked with `FromState` are added.
        outputs_to_state: What to store in the `State`. `{"documents": {"source": "docs", "handler": f}}` stores
            `f(current, result["docs"])` under `documents`, where `current` is None at first. Without `source` the whole
            result is stored, and without `handler` it replaces the current value.
        output_schema: The JSON Schema that a result must fit.
        title: A name for people.
        annotations: MCP's hints, as in `{"readOnlyHint": True}` or `{"read_only_hint": True}`, or the SDK's model.
        icons: MCP's icons.
        meta: MCP's `_meta`.
        task: With True, a caller that supports MCP's tasks gets a task to poll, and any other makes a plain call. With
            "required", the others are refused, unless the server has `detach_after`.
        rerun: Whether its task may start over on another replica if its own dies. Its arguments then go to Redis.

    Raises:
        ValueError: A function is missing or of the wrong kind, a schema is invalid, or a mapping is malformed or names
            something that does not exist.
    """

    forwards = False
    """True for a tool that only hands its call on to another, as search's `call_tool` does."""

    is_described_lazily = False
    """True where reading the description or a schema may connect to a server."""

    unknown_fields: Json | None = None
    """For a server's tool, the fields of its definition that we have no attribute for."""

    warmed_with: object = None
    """The toolset or component whose async warm-up has made what the tool uses."""

    _checks_patterns = True
    _respells_hints = True

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Json,
        function: Callable[..., Any] | None = None,
        *,
        async_function: Callable[..., Any] | None = None,
        outputs_to_string: Mapping[str, Any] | None = None,
        inputs_from_state: Mapping[str, str] | None = None,
        outputs_to_state: Mapping[str, Mapping[str, Any]] | None = None,
        output_schema: Json | None = None,
        title: str | None = None,
        annotations: Hints | None = None,
        icons: list[Any] | None = None,
        meta: Json | None = None,
        task: bool | Literal["required"] = False,
        rerun: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError("A tool needs a name.")
        self.name, self.function, self.async_function = name, function, async_function
        options: ToolOptions = {
            "outputs_to_string": outputs_to_string,
            "inputs_from_state": inputs_from_state,
            "outputs_to_state": outputs_to_state,
            "output_schema": output_schema,
            "title": title,
            "annotations": annotations,
            "icons": icons,
            "meta": meta,
            "task": task,
            "rerun": rerun,
        }
        try:
            self._tool_runner = self._make_runner(function, async_function)
            self._describe(description, parameters, options)
        except ValueError as error:
            raise ValueError(f"Tool {name!r}: {error}") from error

    def _make_runner(self, function: Callable[..., Any] | None, async_function: Callable[..., Any] | None) -> Runner:
        """A kind of tool that is no plain function gives its own."""
        return FunctionRunner(function, async_function)

    def _describe(self, description: str, parameters: Json, options: ToolOptions) -> None:
        self.description, self.title = description, options["title"]
        spelled: Callable[[Any], Any] = in_mcp_spelling if self._respells_hints else lambda hints: hints
        self.annotations: Json | None = spelled(options["annotations"])
        self.icons: list[Json] | None = spelled(options["icons"])
        self.meta, self.task, self.rerun = options["meta"], options["task"], options["rerun"]
        self.outputs_to_string, self.outputs_to_state = options["outputs_to_string"], options["outputs_to_state"]
        self.inputs_from_state = options["inputs_from_state"]
        self._declared: Json = {"parameters": parameters, "output_schema": options["output_schema"]}
        self._check_descriptions()
        self._set_parameters(parameters)
        self._set_output(options["output_schema"])

    def _current_runner(self) -> Runner:
        """A program may assign `function` or `async_function`, as a test's mock does."""
        runner = self._tool_runner
        if runner.function is not self.function or runner.async_function is not self.async_function:
            runner = self._tool_runner = copy(runner)  # copies of a tool share theirs
            runner.function, runner.async_function = self.function, self.async_function
        return runner

    @property
    def call_signature(self) -> Signature:
        """The Python parameters that the arguments are converted for."""
        return self._tool_runner.signature

    def _check_descriptions(self) -> None:
        if type(self.task) is not bool and self.task != "required":
            raise ValueError(f'task must be True, False or "required", not {self.task!r}.')
        if type(self.rerun) is not bool:
            raise ValueError(f"rerun must be True or False, not {self.rerun!r}.")
        kinds = {"description": str, "title": str, "annotations": dict, "icons": list, "meta": dict}
        for option, kind in kinds.items():
            if (value := getattr(self, option)) is not None:
                if not isinstance(value, kind):
                    raise ValueError(f"{option} must be a {kind.__name__}, not {type(value).__name__}.")
                try:
                    require_json(value)
                except ValueError as error:
                    raise ValueError(f"{option} must be plain JSON: {error}.") from None

    def _set_parameters(self, parameters: Json) -> None:
        self._validator = self._validator_for(parameters)
        if parameters.get("type", "object") != "object":
            raise ValueError("parameters must be the schema of an object.")
        known = {*self.call_signature.parameters, *parameters.get("properties", ())}
        takes_any_name = not known and self.call_signature.takes_any
        mappings.check_inputs_from_state(self.inputs_from_state, None if takes_any_name else known)
        marked = self.call_signature.inputs_from_state
        self.inputs_from_state = mappings.joined_inputs_from_state(marked, self.inputs_from_state)
        filled = (self.inputs_from_state or {}).values()
        self.hidden = frozenset(each for name in filled for each in self.call_signature.spellings(name))
        """The parameters that a model neither sees nor sets, under each of their names."""
        self.call_signature.refuse_injections(self.name, self.hidden)
        self.parameters = parameters
        if self.hidden:
            self.parameters = without_properties(parameters, self.hidden)
            self._validator = self._validator_for(self.parameters)

    def _validator_for(self, parameters: Json) -> Validator:
        return _compiled("parameters", parameters, self._checks_patterns)

    def _set_output(self, schema: Json | None) -> None:
        self._output_validator = None
        self._wraps = False
        self.output_schema = None
        if schema is not None:
            self._output_validator = _compiled("output_schema", schema)
        outputs = self._known_outputs()
        mappings.check_outputs_to_string(self.outputs_to_string, outputs)
        mappings.check_outputs_to_state(self.outputs_to_state, outputs)
        if schema is not None and not self.outputs_to_string:
            self._wraps = schema.get("type") != "object"
            self.output_schema = wrap_result_schema(schema) if self._wraps else schema

    def _known_outputs(self) -> Collection[str] | None:
        schema = self._declared["output_schema"] or {}
        return None if schema.get("additionalProperties") else schema.get("properties")

    @property
    def tool_spec(self) -> Json:
        """The name, description and parameters, as a model API wants them."""
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    @property
    def uses_context(self) -> bool:
        """Whether a call can send its caller anything besides the result."""
        return self._current_runner().uses_context or type(self).call_async is not Tool.call_async

    @property
    def may_reach_task(self) -> bool:
        """Whether it may call a tool that has `task`, and so become a task without having the option itself."""
        return self.uses_context

    def is_visible_to(self, audience: Literal["model", "app"]) -> bool:
        """MCP Apps keep some tools for their pages, and others from them."""
        ui = (self.meta or {}).get("ui")
        visibility = ui.get("visibility") if isinstance(ui, dict) else None
        return not isinstance(visibility, list) or audience in visibility

    @property
    def name_in_app(self) -> str | None:
        """If its server is an MCP App, what that App's pages call it: the name that the server gave it."""
        return None

    def usable_by(self, caller: Caller) -> bool:
        """Whether that caller may see and call this tool."""
        if caller.may_use("tools", self.name):
            return True
        # The annotations come last, since reading them may connect to a server.
        may_read = caller.may_use("tools", self.name, read_only=True)
        return may_read and (self.annotations or {}).get("readOnlyHint") is True

    def required_state(self) -> dict[str, str]:
        """The part of `inputs_from_state` that the tool cannot run without."""
        required = {name for name, parameter in self.call_signature.parameters.items() if parameter.required}
        required.update((self._declared["parameters"] or {}).get("required", ()))
        return {key: name for key, name in (self.inputs_from_state or {}).items() if name in required}

    def with_state(self, arguments: Json, state: State | None) -> Json:
        """The arguments with the hidden ones taken from State, whatever the caller gave for them."""
        owner = f"Tool {self.name!r}"
        filled = mappings.state_inputs(owner, self.inputs_from_state or {}, self.required_state(), state)
        given = {name: value for name, value in arguments.items() if name not in self.hidden}
        return {**given, **filled}

    @property
    def needs_state(self) -> bool:
        return bool(self.inputs_from_state or self.outputs_to_state or self.call_signature.state_names)

    def renamed(self, name: str) -> Self:
        """The same tool under another name."""
        copied = copy(self)
        copied.name = name
        return copied

    def invoke(self, /, **arguments: Any) -> Any:
        """Call the tool with these `arguments` on this thread, and return its plain value.

        Raises:
            ToolInvocationError: The arguments do not fit, the tool failed, or it is async only.
        """
        if self.function is None and self.async_function is not None:
            raise ToolInvocationError(f"Tool {self.name!r} is async. Use `await tool.invoke_async(...)`.")
        try:
            if self._needs_warm_up():
                run_blocking(warm_up_once(self))
            value = self._current_runner().run_sync(self._converted(arguments))
        except (Exception, SystemExit) as error:
            raise as_failure(f"Tool {self.name!r}", error)  # noqa: B904 - as_failure sets the cause
        return self._plain(value)

    async def invoke_async(self, /, **arguments: Any) -> Any:
        """Call the tool with these `arguments`, and return its plain value. A sync function runs on a worker thread."""
        return self._plain(await self._run(arguments, Context()))

    async def call_async(self, arguments: Mapping[str, Any], context: Context | None = None) -> ToolResult:
        """Call the tool and return all that it answered, shaped by `outputs_to_string`.

        Args:
            arguments: The arguments, by name.
            context: The `Context` that the tool gets. An invoker or a server passes one.

        Raises:
            ToolInvocationError: The arguments do not fit, or the tool failed without a result.
        """
        context = context or Context()
        value = await self._run(arguments, context)
        try:
            return self._result(value, context)
        except ToolInvocationError:
            raise
        except Exception as error:
            message = f"Tool {self.name!r} ran, but its result cannot be used: {describe(error)}"
            raise ToolInvocationError(message) from error

    async def _run(self, arguments: Mapping[str, Any], context: Context) -> Any:
        try:
            if self._needs_warm_up():
                await warm_up_once(self)
            runner, converted = self._current_runner(), self._converted(arguments)
            if self.task and not runner.begins_task:
                await context.channel.begin_task()
            work = runner.run(converted, context)
            if self.async_function is None or (self.warmed_with is None and type(self) is Tool):
                return await work
            return await on_loop_of([self, self.warmed_with], work)
        except BaseException as error:
            raise as_failure(f"Tool {self.name!r}", error)  # noqa: B904 - as_failure sets the cause

    def _needs_warm_up(self) -> bool:
        return type(self) is not Tool

    def _converted(self, arguments: Mapping[str, Any]) -> Json:
        try:
            return self.call_signature.convert(self._checked(arguments), self.hidden)
        except ToolArgumentError as error:
            raise ToolArgumentError(f"Invalid arguments for {self.name!r}: {error}") from None

    def _checked(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """The arguments under the schema's names, with JSON text decoded where it wants something else."""
        if self.call_signature.aliases:
            arguments = self.call_signature.respelled(arguments, self.parameters.get("properties", ()))
        shown = arguments
        if self.hidden:
            shown = {name: value for name, value in arguments.items() if name not in self.hidden}
        if self._validator.accepts(shown):
            return arguments
        # A program may pass the dataclasses and models themselves; their JSON form is what gets checked.
        try:
            as_json = json_value(dict(shown))
            decoded = self._validator.decode_strings(as_json)
            problems = self._validator.problems(decoded)
        except (ValueError, RecursionError) as error:
            raise ToolArgumentError("a value is nested too deeply, or has no JSON form.") from error
        if problems:
            unknown = [name for name in shown if name not in self.parameters.get("properties", shown)]
            raise ToolArgumentError(
                "; ".join([*problems, *(f"there is no parameter {shorten(str(name))!r}" for name in unknown[:5])])
            )
        return {**arguments, **{name: value for name, value in decoded.items() if value != as_json[name]}}

    def decoded(self, arguments: Json) -> Json:
        """The arguments as they will run. Ones that do not fit are left for the call to refuse."""
        try:
            return dict(self._checked(arguments))
        except ToolArgumentError:
            return arguments

    def _result(self, value: Any, context: Context) -> ToolResult:
        return self._mapped_result(value, context, self.outputs_to_string, self.outputs_to_state)

    def _mapped_result(
        self, value: Any, context: Context, to_string: Mapping[str, Any] | None, to_state: Mapping[str, Any] | None
    ) -> ToolResult:
        if not to_string and not to_state:
            return self._whole(value)
        if isinstance(value, ToolResult) and value.is_error:
            return to_result(value)
        plain = self._plain(value)
        writes = mappings.state_writes(to_state or {}, plain)
        result = mappings.shaped(to_string, plain) if to_string else self._whole(value)
        context.writes.extend(writes)
        return result

    def _whole(self, value: Any) -> ToolResult:
        keys = self.call_signature.result_keys
        return fitting_result(self.name, value, keys, self._output_validator, wrap=self._wraps)

    def _plain(self, value: Any) -> Any:
        if not isinstance(value, ToolResult):
            return value
        if not isinstance(value.content, list) or not all(isinstance(block, Content) for block in value.content):
            value = to_result(value)
        if value.is_error:
            raise ToolInvocationError(failure_text(self.name, value))
        return value.plain

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Call the function itself, unchecked, as if it had not been decorated."""
        function = self.function or self.async_function
        return function(*arguments, **named) if function else self.invoke(*arguments, **named)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.name)

    def _identity(self) -> tuple[Any, ...]:
        return (self.tool_spec, self.function, self.async_function, self.output_schema, self._options())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy(self)  # what it holds is compiled, connected or never changed

    def _options(self) -> Json:
        names = ("outputs_to_string", "inputs_from_state", "outputs_to_state", "title", "annotations", "icons", "meta")
        options = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return options | {name: getattr(self, name) for name in ("task", "rerun") if getattr(self, name)}

    def _options_data(self) -> Json:
        """The optional arguments that every kind of tool takes, as JSON."""
        return deepcopy(_converting_handlers(self._options(), serialize_callable))

    @staticmethod
    def _load_options(data: Json) -> Json:
        return _converting_handlers(data, deserialize_callable)

    @classmethod
    def _builds_itself(cls) -> bool:
        """Whether a subclass's `__init__` supplies the function, instead of taking it."""
        parameters = inspect.signature(cls).parameters.values()
        return not any(each.name == "function" or each.kind is each.VAR_KEYWORD for each in parameters)

    def _to_data(self) -> Json:
        if self._builds_itself() and not self.saves_itself(Tool):
            return dump_arguments(self)
        return {
            "name": self.name,
            "description": self.description,
            **deepcopy(self._declared),
            "function": dump_optional(self.function),
            "async_function": dump_optional(self.async_function),
            **self._options_data(),
        }

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        if cls._builds_itself() and "function" not in data:
            return cls(**load_arguments(cls, data))
        functions = {key: load_optional(data.get(key)) for key in ("function", "async_function")}
        return cls(**{**cls._load_options(data), **functions})


def _converting_handlers(options: Json, convert: Callable[[Any], Any]) -> Json:
    keys = options.keys() & {"outputs_to_string", "outputs_to_state"}
    return {**options, **{key: mappings.with_handlers(options[key], convert) for key in keys}}


def _compiled(what: str, schema: Json, check_patterns: bool = True) -> Validator:
    try:
        return Validator(schema, check_patterns=check_patterns)
    except ValueError as error:
        raise ValueError(f"{what} is not a valid JSON Schema: {error}") from None
