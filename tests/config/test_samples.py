"""The samples that need other people's servers run in tests/interop/test_gateway.py."""

import json

import jsonschema
import pytest

from mcpbridge import load_toolset
from mcpbridge.config.documents import read_document
from mcpbridge.config.models import json_schema
from tests.support.processes import ROOT
from tests.support.versions import needs

CONFIGS = ROOT / "configs"
SCHEMA = CONFIGS / "mcpbridge.schema.json"


@needs("pydantic", "2.14", "writes the schema without one `additionalProperties`")
def test_the_schema_for_editors_is_current():
    command = "python -m mcpbridge.config.models > configs/mcpbridge.schema.json"
    assert json.loads(SCHEMA.read_text()) == json_schema(), f"Run: {command}"


def test_the_schema_offers_no_default_that_would_make_a_limit_on_silence_a_hard_one():
    keys = [each.get("properties", {}) for each in json_schema()["$defs"].values()]
    assert ["default" in each["invocation_timeout"] for each in keys if "invocation_timeout" in each] == [False, False]


@pytest.mark.parametrize(
    "name", ["minimal.yaml", "workstation.yaml", "team.toml", "team.yaml", "claude_desktop_config.json"]
)
def test_a_sample_fits_the_schema_and_loads_without_warnings(name, caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("TEAM_DATA", str(tmp_path))
    jsonschema.validate(read_document(CONFIGS / name), json_schema())
    assert load_toolset(CONFIGS / name).to_dict()["data"]["sources"]
    assert caplog.messages == []


def test_the_schema_catches_a_wrong_type():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"mcpServers": {"a": {"command": "x", "args": "-y"}}}, json_schema())


def test_the_minimal_sample_runs():
    with load_toolset(CONFIGS / "minimal.yaml") as tools:
        assert tools["text_report"].invoke(text="to be or not to be") == {"length": 6, "common": ["to", "be"]}
