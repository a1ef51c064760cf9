"""What each operation's tool is called. A name does not depend on the order of the description, or on a filter."""

import re
from collections import Counter
from collections.abc import Sequence

from mcpbridge.core.names import is_safe_name, safe_name
from mcpbridge.openapi.description.operations import Operation


def tool_names(operations: Sequence[Operation]) -> list[str]:
    """Of several that want one name, it goes only to one that has it as written. The others end in a digest."""
    written = [str(each.said("operationId") or "").strip() for each in operations]
    wanted = [_wanted(each, name) for each, name in zip(operations, written, strict=True)]
    as_written, as_wanted = Counter(written), Counter(wanted)
    names = []
    for operation, own, name in zip(operations, written, wanted, strict=True):
        is_its_own = as_wanted[name] == 1 or (own == name and as_written[own] == 1)
        names.append(name if is_its_own and is_safe_name(name) else _with_digest(name, operation))
    return names


def _wanted(operation: Operation, operation_id: str) -> str:
    name = respelled(operation_id)
    if not re.search(r"[A-Za-z0-9]", name):
        name = "_".join(re.findall(r"[A-Za-z0-9-]+", f"{operation.method.lower()} {operation.path}"))
    return re.sub(r"^(?=[0-9-])", "_", name)


def _with_digest(name: str, operation: Operation) -> str:
    digest = safe_name(str(operation))[-8:]
    return f"{name[:55]}_{digest}"


def respelled(operation_id: str) -> str:
    """`repos/get` gives `repos_get`."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", operation_id)


def respelled_glob(glob: str) -> str:
    """So that a user may choose operations by the ids in the description."""
    return re.sub(r"[^A-Za-z0-9_*?!\[\]-]", "_", glob)
