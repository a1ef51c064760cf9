"""The API reference is built from these."""

import inspect
import re
import typing
from importlib import import_module

import mcpbridge
from tests.promises.surface import INTEGRATIONS, INTERNAL, PUBLIC_MEMBERS, parameters_of

PUBLIC = {name: getattr(mcpbridge, name) for name in mcpbridge.__all__}
PUBLIC = {name: value for name, value in PUBLIC.items() if typing.get_origin(value) is None}
for module, names in INTEGRATIONS.items():
    PUBLIC |= {name: getattr(import_module(f"mcpbridge.integrations.{module}"), name) for name in names}


def own_docstring(name, value):
    return "" if (value.__doc__ or "").startswith(f"{name}(") else value.__doc__ or ""  # a dataclass makes one up


def test_every_public_name_and_member_has_a_docstring():
    bare = [name for name, value in PUBLIC.items() if not own_docstring(name, value)]
    for name, cls in PUBLIC.items():
        for member, value in vars(cls).items() if isinstance(cls, type) else ():
            is_code = inspect.isroutine(value) or isinstance(value, property)
            if is_code and member.removesuffix("_async") in PUBLIC_MEMBERS and not inspect.getdoc(getattr(cls, member)):
                bare.append(f"{name}.{member}")
    assert bare == []


def test_every_argument_is_explained():
    missing = []
    for name, value in PUBLIC.items():
        is_class = isinstance(value, type)
        if name in INTERNAL or (is_class and issubclass(value, BaseException)):
            continue
        told = value.__doc__ + (value.__base__.__doc__ or "" if is_class else "")
        parameters = [each.name for each in parameters_of(value)]
        missing += [f"{name}: {each}" for each in parameters if not re.search(rf"\b{each}\b", told)]
    assert missing == []
