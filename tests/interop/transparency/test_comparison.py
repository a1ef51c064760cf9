"""All that the TypeScript SDK's client sees and sends, directly and through a stdio gateway, on real servers."""

from copy import deepcopy

import pytest

from tests.interop.transparency.differences import RULES, documented
from tests.interop.transparency.recording import record, unequal
from tests.interop.transparency.scripts import SCRIPTS
from tests.support.processes import run


@pytest.fixture
def workspace(tmp_path):
    first, second = tmp_path / "files" / "first", tmp_path / "files" / "second"
    first.mkdir(parents=True)
    second.mkdir()
    (first / "note.txt").write_text("Buy milk.\n")
    (first / "dot.png").write_bytes(b"\x89PNG\r\n")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], [*author, "commit", "--allow-empty", "-m", "Start"]):
        assert run("git", *command, cwd=first).returncode == 0
    return tmp_path


def unlisted_differences(direct, relayed, rules=RULES):
    direct, relayed = deepcopy(direct), deepcopy(relayed)
    for rule in rules.values():
        rule(direct, relayed)
    return list(unequal(vars(direct), vars(relayed)))


@pytest.mark.interop
@pytest.mark.timeout(240)
@pytest.mark.parametrize("server", SCRIPTS)
def test_only_what_is_listed_differs(server, workspace):
    direct = record(SCRIPTS[server], workspace, through_gateway=False)
    for cache in ("empty", "filled by the run before"):
        found = unlisted_differences(direct, record(SCRIPTS[server], workspace, through_gateway=True))
        assert not found, "\n".join([f"With the gateway's cache {cache}:", *found])


@pytest.mark.interop
def test_a_gateway_that_changes_something_is_caught(workspace):
    direct = record(SCRIPTS["memory"], workspace, through_gateway=False)
    changes = {"descriptions": {"read_graph": "Another text."}, "fixed_arguments": {"search_nodes": {"query": "zoë"}}}
    found = unlisted_differences(direct, record(SCRIPTS["memory"], workspace, through_gateway=True, **changes))
    places = [each.partition("\n")[0] for each in found]
    assert any(place.startswith("/at_client/client: tools/list/") and "description" in place for place in places)
    assert "/at_server/client: tools/call/2/params/arguments/query" in places
    assert "/at_client/client: tools/call/2/answer/result/content/0/text" in places


@pytest.mark.interop
@pytest.mark.timeout(240)
def test_each_rule_is_needed_and_none_hides_a_changed_answer(workspace):
    direct = record(SCRIPTS["everything"], workspace, through_gateway=False)
    relayed = record(SCRIPTS["everything"], workspace, through_gateway=True)
    for name in RULES:
        assert unlisted_differences(direct, relayed, {key: RULES[key] for key in RULES if key != name}), name

    answers = [each["answer"] for messages in relayed.at_client.values() for each in messages if "answer" in each]
    outcomes = [answer.get("result", answer.get("error")) for answer in answers]
    for outcome in outcomes:
        outcome["planted"] = True
    found = [each for each in unlisted_differences(direct, relayed) if "/planted\n" in each]
    assert len(found) == len(outcomes) - 1 > 40  # all but the answer to the name that no server lists


def test_the_docs_list_what_the_comparison_allows():
    assert documented() == list(RULES)
