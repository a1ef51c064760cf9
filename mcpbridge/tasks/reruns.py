"""What is stored so that a task whose tool has `rerun=True` can run again on another replica."""

from collections.abc import Iterator

from mcpbridge.core.content import Json
from mcpbridge.core.redaction import get_logger, redact_json
from mcpbridge.core.secrets.credentials import names_a_credential
from mcpbridge.core.secrets.settings import literal_names

logger = get_logger("mcpbridge.tasks")


def storable_call(tool: str, arguments: Json) -> Json | None:
    """None if an argument holds a credential, which no store may have. The caller is left out in any case."""
    names = [*literal_names("", arguments), *_names_of_groups(arguments)]
    # Not on a mere hint, since tools that are safe to repeat often take a `key`.
    has_named_one = any(names_a_credential(name, surely=True) or "password" in name for name in names)
    if has_named_one or redact_json(arguments, guesses=False) != arguments:
        logger.warning("A task of %r will not run again if it is lost, since its arguments hold a credential.", tool)
        return None
    return {"name": tool, "arguments": arguments}


def _names_of_groups(value: object) -> Iterator[str]:
    """In `{"credentials": {"user": ..., "pw": ...}}`, only the outer name tells."""
    if isinstance(value, list):
        for item in value:
            yield from _names_of_groups(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if item and isinstance(item, dict | list):
                yield name
                yield from _names_of_groups(item)
