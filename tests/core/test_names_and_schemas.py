import pytest
from hypothesis import given, settings, strategies as st

from mcpbridge.core.names import is_safe_name, safe_name
from mcpbridge.core.schema.reshaping import wrap_result_schema
from mcpbridge.core.schema.validation import Validator


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.sets(st.builds(str.__mul__, st.text("a1-./ é\n\ud800", max_size=4), st.sampled_from([1, 70]))))
def test_rewritten_names_are_safe_stable_and_distinct(names):
    rewritten = set(map(safe_name, names))
    assert len(rewritten) == len(names)
    assert all(is_safe_name(name) and safe_name(name) == name for name in rewritten)


@pytest.mark.parametrize(
    "odd", [{"$ref": "other.json"}, {"$ref": "#/nothing"}, {"$ref": "#/properties/odd"}, {"pattern": "(?<"}]
)
def test_a_part_that_cannot_be_checked_leaves_the_rest_checked(odd):
    validator = Validator({"properties": {"odd": odd, "n": {"type": "integer"}}})
    assert validator.accepts({"odd": "x", "n": 1}) and not validator.accepts({"n": "x"})


def test_an_older_dialect_is_read_without_being_declared():
    validator = Validator({"minimum": 0, "exclusiveMinimum": True})
    assert validator.accepts(1) and not validator.accepts(0)


def test_a_wrapped_schema_keeps_its_references():
    validator = Validator(wrap_result_schema({"type": "array", "items": {"$ref": "#"}}))
    assert validator.accepts({"result": [[]]}) and not validator.accepts({"result": [1]})
