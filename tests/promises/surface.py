"""What a program may rely on, as lines of text. `python -m tests.promises.surface` rewrites public_api.txt."""

import asyncio
import inspect
import re
import typing
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

import mcpbridge
from mcpbridge.cli.main import app

PINNED = Path(__file__).with_name("public_api.txt")
INTEGRATIONS = {
    "anthropic": ["AnthropicTools"],
    "gemini": ["GeminiTools"],
    "haystack": ["to_haystack", "ToolInvoker"],
    "openai": ["ChatCompletionsTools", "ResponsesTools"],
}
# Members of other names are how our own layers talk to each other. Each of these includes its `_async` twin.
PUBLIC_MEMBERS = """
    add add_component asgi_app ask call call_id call_tool caller calls can_ask cancelled close complete connect copy
    definitions elicit failure form from_dict from_env_var from_token get get_component get_prompt health instructions
    invoke log may_use messages notify_updated plain progress prompts read read_resource remove resolve_value resources
    roots run sample set shown_arguments stop stream subscribe text to_dict to_haystack tool_spec tools warm_up
    write_lock for_caller disconnect forwards handle headers session resume map_chunks search wait_indexed from_app
    start_task get_task wait_for_task cancel_task has_ended retry_after
""".split()  # noqa: SIM905
INTERNAL = {"ToolInvoker.call", "Context", "HaystackTool", "HaystackToolset", "ConfigToolset", "CallerView"}
"""A class here is public, but only we construct it."""
RETURNED = {
    "gateway.gateway.Gateway": "tools middlewares auth tasks serve_one_user",
    "gateway.locking.LockReport": "path tools drift other_drift callers",
    "client.lock.Drift": "server tool kind details",
    "doctor.diagnosis.Diagnosis": "ok servers files to_dict",
    "doctor.reports.Report": """name status source transport protocol start_seconds tools tokens findings
        requiring_tasks caller""",
    "doctor.reports.Finding": "level kind message",
    "desktop.install.Installation": "action name path diff backup tools variables warnings",
}
"""What public functions return, with the members that may be read. The classes' names and modules are not promised."""
PARENTS = set(dir(mcpbridge)) - {"ScopedMiddleware"}
"""The classes whose members are not listed again for their subclasses."""


def parameters_of(function: Any) -> list[inspect.Parameter]:
    is_component = type(function).__name__ == "ComponentMeta"  # Haystack's metaclass hides the constructor
    parameters = inspect.signature(function.__init__ if is_component else function).parameters.values()
    return [each for each in parameters if each.name != "self" and not each.name.startswith("_")]


def signature(function, unpack=True):
    parameters = []
    for each in parameters_of(function):
        if each.kind is each.VAR_KEYWORD and unpack and (keywords := unpacked_keywords(each.annotation)):
            known = {parameter.name for parameter in parameters}
            parameters += [
                each.replace(name=name, kind=each.KEYWORD_ONLY, default=...) for name in keywords if name not in known
            ]
        else:
            is_plain = each.default is each.empty or isinstance(each.default, str | int | float | tuple | None)
            parameters.append(each if is_plain else each.replace(default=...))
    bare = [each.replace(annotation=each.empty) for each in parameters]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def calls(name, function):
    """Its signature as written, and again with `**options` spelled out where a TypedDict names them."""
    return dict.fromkeys(f"{name}{signature(function, unpack)}" for unpack in (False, True))


def unpacked_keywords(annotation: Any) -> dict[str, Any]:
    """The names and types that `Unpack[SomeTypedDict]` stands for."""
    return typing.get_args(annotation)[0].__annotations__ if typing.get_origin(annotation) is typing.Unpack else {}


def describe(name, value):
    if typing.get_origin(value) is not None:
        yield f"type {name}"
        return
    if not isinstance(value, type):
        yield from calls(name, value)
        yield from (f"{name}.{each}{signature(inner)}" for each, inner in inspect.getmembers(value) if each[0] != "_")
        return
    parent = next((base for base in value.__mro__[1:] if base.__name__ in PARENTS), object)
    if issubclass(value, BaseException):
        bases = [base.__name__ for base in value.__bases__]
    else:
        bases = [] if parent is object else [parent.__name__]
    yield f"class {name}" + (f"({', '.join(bases)})" if bases else "")
    if name not in INTERNAL and not issubclass(value, BaseException):
        yield from calls(name, value)
    for member in public_members(name, value):
        shape = _shape(value, member)
        if not hasattr(parent, member) or shape != _shape(parent, member):
            yield f"{name}.{member}{shape}"


def public_members(name: str, cls: type) -> list[str]:
    fields = getattr(cls, "__dataclass_fields__", ())  # the constructor shows these
    return [
        member
        for member in dir(cls)
        if member.removesuffix("_async") in PUBLIC_MEMBERS
        and f"{name}.{member}" not in INTERNAL
        and member not in fields
    ]


def returned_classes() -> dict[type, list[str]]:
    classes = {}
    for path, members in RETURNED.items():
        module, _, name = path.rpartition(".")
        classes[getattr(import_module(f"mcpbridge.{module}"), name)] = members.split()
    return classes


def returned():
    for cls, members in returned_classes().items():
        present = {*dir(cls), *inspect.get_annotations(cls)}
        assert present.issuperset(members), f"{cls.__name__} does not declare {set(members) - present}."
        yield from (f"returned {cls.__name__}.{member}" for member in members)


def _shape(owner, member):
    found = getattr(owner, member)
    return signature(found) if inspect.isroutine(found) else ""


def names():
    for name in mcpbridge.__all__:
        yield from describe(name, getattr(mcpbridge, name))
    for module, exported in INTEGRATIONS.items():
        for name in exported:
            value = getattr(import_module(f"mcpbridge.integrations.{module}"), name)
            yield from describe(f"integrations.{module}.{name}", value)


def commands():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        arguments = [each.name.upper() for each in command.params if each.param_type_name == "argument"]
        yield " ".join(filter(None, ["$ mcpbridge", name, *arguments]))
        for option in command.params:
            if option.param_type_name == "option":
                flags = "/".join(option.opts + option.secondary_opts)
                yield " ".join(filter(None, ["$ mcpbridge", name, flags, "" if option.is_flag else "VALUE"]))


async def routes():
    auth = mcpbridge.JWTAuth("http://127.0.0.1:1", "http://127.0.0.1/mcp", jwks_url="http://127.0.0.1:1/keys")
    served = mcpbridge.ToolServer([], auth=auth).asgi_app()
    async with served.lifespan():
        return [f"route {path}" for path in sorted(served._routes)]


def variables():
    sources = "".join(path.read_text() for path in Path(mcpbridge.__file__).parent.rglob("*.py"))
    return [f"variable {name}" for name in sorted(set(re.findall(r'environ\.get\("(MCPBRIDGE_\w+)"', sources)))]


def surface():
    return [*names(), *returned(), *commands(), *asyncio.run(routes()), *variables()]


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
