"""Other people's descriptions, and a real Gitea. `make openapi` installs them and runs this file.

The descriptions name real hosts, so they are only listed.
"""

import asyncio
import json
import re
from base64 import b64encode

import httpx
import pytest
from mcp import Client, StdioServerParameters

from benchmarks.openapi import accounted_for
from mcpbridge import OpenAPIToolset
from mcpbridge.doctor.schemas import refusals
from tests.support.gitea import GITHUB, USER, examples, gitea
from tests.support.processes import CLI, ROOT, cli

REPOSITORY = {"owner": USER, "repo": "notes"}
BYTES = bytes(range(256))


@pytest.fixture(scope="module")
def server():
    with gitea() as found:
        yield found


async def a_days_work(client, token):
    async def use(query, name, /, **arguments):
        found = json.loads((await client.call_tool("search_tools", {"query": query})).content[0].text)
        assert name in [each["name"] for each in found]
        result = await client.call_tool("call_tool", {"name": name, "arguments": arguments})
        assert not result.is_error, result.content
        return result

    assert [each.name for each in (await client.list_tools()).tools] == ["search_tools", "call_tool"]
    made = await use("create a repository", "createCurrentUserRepo", name="notes", auto_init=True, private=True)
    assert made.structured_content["full_name"] == f"{USER}/notes"
    for number in range(1, 6):
        issue = await use("create an issue", "issueCreateIssue", **REPOSITORY, title=f"Café {number}")
        assert issue.structured_content["number"] == number

    upload = {**REPOSITORY, "index": 1, "attachment": b64encode(BYTES).decode(), "attachment_filename": "all.zip"}
    attached = await use("create an issue attachment", "issueCreateIssueAttachment", **upload)
    address = attached.structured_content["browser_download_url"]
    assert httpx.get(address, headers={"Authorization": f"token {token}"}).content == BYTES

    file = {**REPOSITORY, "filepath": "docs/a b.txt"}
    await use("create a file in a repository", "repoCreateFile", **file, content=b64encode(b"hello").decode())
    assert (await use("get a raw file from a repository", "repoGetRawFile", **file)).content[0].text == "hello"

    pages, following = [], ["1"]
    while following:
        page = await use(
            "list issues of a repository", "issueListIssues", **REPOSITORY, limit=2, page=int(following[0])
        )
        pages.append([each["number"] for each in page.structured_content["result"]])
        following = re.findall(r'page=(\d+)>; rel="next"', page.content[-1].text)
    assert [len(each) for each in pages] == [2, 2, 1]
    assert sorted(number for each in pages for number in each) == [1, 2, 3, 4, 5]

    again = await client.call_tool("call_tool", {"name": "createCurrentUserRepo", "arguments": {"name": "notes"}})
    assert again.is_error
    assert re.match("HTTP 409.*already exists", again.content[0].text)


def test_a_real_client_works_with_gitea_through_search(server):
    url, token = server
    arguments = [*CLI[1:], "serve", "--search", f"{url}/swagger.v1.json", "--header", "Authorization: token ${TOKEN}"]

    async def work():
        async with Client(StdioServerParameters(command=CLI[0], args=arguments, env={"TOKEN": token})) as client:
            await a_days_work(client, token)

    asyncio.run(work())


def test_gitea_in_a_config_with_a_token_a_lock_and_a_chain(server, tmp_path):
    url, token = server
    entry = {"spec": f"{url}/swagger.v1.json", "token": "${TOKEN}", "tags": ["user"], "output_schemas": True}
    steps = {
        "me": {"tool": "git__userGetCurrent"},
        "again": {"tool": "git__userGet", "with": {"username": {"from": "me.login"}}},
    }
    config = tmp_path / "servers.json"
    config.write_text(json.dumps({"openapi": {"git": entry}, "pipelines": {"who": {"steps": steps}}}))
    for command in (["lock"], ["lock", "--check"], ["doctor"]):
        done = cli(*command, config, env={"TOKEN": token})
        assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(cli("call", config, "who", env={"TOKEN": token}).stdout)["login"] == USER


def test_the_sample_config(server):
    url, token = server
    done = cli("call", ROOT / "configs" / "gitea.yaml", "my_repositories", env={"GITEA_URL": url, "GITEA_TOKEN": token})
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) in ([], [f"{USER}/notes"])


def test_every_operation_of_gitea_and_github_is_a_tool_that_model_apis_take(server):
    for spec in (f"{server[0]}/swagger.v1.json", GITHUB):
        with OpenAPIToolset(spec) as tools:
            assert len(tools) > 400
            assert tools.catalog.warnings == []
            assert list(refusals({tool.name: tool.parameters for tool in tools})) == []
            assert max(len(json.dumps(tool.definition, separators=(",", ":"))) for tool in tools) <= 60_000


@pytest.mark.parametrize("suffix", ["json", "yaml"])
def test_each_operation_of_each_example_is_a_tool(suffix):
    assert len(examples(suffix)) > 50
    for path in examples(suffix):
        operations, tools, warned = accounted_for(path)
        assert (tools, warned) == (operations, 0), path
