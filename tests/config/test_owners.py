"""Whatever the servers and their tools are called, each tool gets a safe name of its own, and keeps it."""

from hypothesis import given, settings, strategies as st

from mcpbridge import StdioServerInfo
from mcpbridge.core.names import is_safe_name
from mcpbridge.gateway.routing.aggregate import AggregateToolset
from mcpbridge.gateway.routing.names import default_prefix
from mcpbridge.gateway.routing.sources import Source
from mcpbridge.gateway.routing.upstream import Upstream
from tests.support.locking import definition

names = st.builds(str.__mul__, st.text("a_.1 é", min_size=1, max_size=3), st.sampled_from([1, 1, 40]))
tools = st.lists(names | st.sampled_from(["a__a", "a", "_"]), min_size=1, max_size=4, unique=True)
catalogues = st.dictionaries(names, st.tuples(st.booleans(), tools), min_size=1, max_size=4)


def served(catalogue, arrival):
    """Each served name with its server and its own name, after each of the servers has listed in turn."""
    sources = {}
    for name, (prefixed, _) in catalogue.items():
        prefix = default_prefix(name) if prefixed else ""
        sources[name] = Source(name, Upstream(StdioServerInfo("none"), name=name, prefix=prefix, safe_names=True))
    merged = AggregateToolset(list(sources.values()))
    for name in arrival:
        sources[name].toolset.catalog.set_tools(list(map(definition, catalogue[name][1])), None)
        sources[name].note(None)
        yield {tool.name: (tool.toolset.name, tool.remote_name) for tool in merged.loaded()}


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(catalogues, st.data())
def test_names_are_safe_and_distinct_never_change_owner_and_do_not_depend_on_arrival(catalogue, data):
    *earlier, last = served(catalogue, data.draw(st.permutations(list(catalogue))))
    assert all(map(is_safe_name, last))
    assert sorted(last.values()) == sorted((server, tool) for server, (_, own) in catalogue.items() for tool in own)
    assert all(each.items() <= last.items() for each in earlier)
    assert last == list(served(catalogue, catalogue))[-1]


def test_the_loser_of_a_collision_does_not_take_the_name_of_its_own_servers_other_tool():
    *_, last = served({"a": (False, ["x"]), "b": (False, ["x", "b__x"])}, "ab")
    assert (last["x"], last["b__x"], len(last)) == (("a", "x"), ("b", "b__x"), 3)
