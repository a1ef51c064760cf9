from __future__ import annotations

from datetime import date
from typing import NotRequired, TypedDict, Unpack

import pytest

from mcpbridge import ToolArgumentError, tool


class Trip(TypedDict):
    city: str
    day: NotRequired[date]
    nights: NotRequired[int]


@tool
def book(guest: str, **trip: Unpack[Trip]):
    """Book a room.

    Args:
        city: Where to.
    """
    return trip


def test_each_key_is_a_parameter_and_an_optional_one_has_no_default():
    assert book.parameters == {
        "type": "object",
        "properties": {
            "guest": {"type": "string"},
            "city": {"type": "string", "description": "Where to."},
            "day": {"type": "string", "format": "date"},
            "nights": {"type": "integer"},
        },
        "required": ["guest", "city"],
    }


def test_the_function_gets_converted_values_and_only_the_keys_that_were_given():
    assert book.invoke(guest="A", city="Oslo", day="2027-01-02") == {"city": "Oslo", "day": date(2027, 1, 2)}
    with pytest.raises(ToolArgumentError, match="Did you mean 'nights'"):
        book.invoke(guest="A", city="Oslo", night=1)
