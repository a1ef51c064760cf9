"""A FastAPI app whose users each reach one MCP server with their own token, and approve a risky call later.

Run it to see two users do so. It starts the notes server and the app on loopback, and needs `pip install fastapi`.
"""

import asyncio
import os
import secrets
import socket
from collections.abc import Awaitable
from contextlib import asynccontextmanager
from typing import Annotated, Any

import httpx2
import uvicorn
from fastapi import Body, Depends, FastAPI, Header, HTTPException

from mcpbridge import (
    Approval,
    BatchPaused,
    Caller,
    Context,
    MCPToolset,
    TokenAuth,
    ToolCall,
    ToolInvoker,
    ToolMessage,
    ToolServer,
    tool,
)


def create_app(notes_url: str, logins: dict[str, str], tokens: dict[str, str]) -> FastAPI:
    """`logins` has each login key's user, and `tokens` each user's token for the server. Yours are in a database."""

    async def token_of(caller: Caller) -> str | None:
        return tokens.get(caller.name)

    # One toolset and one invoker serve everyone. Each user is connected at their first request.
    notes = MCPToolset(notes_url, token=token_of)
    invoker = ToolInvoker(notes, middlewares=[Approval(pause=True, tools=["delete_*"])])
    # A checkpoint never leaves the app, since whoever can edit one chooses what runs.
    checkpoints: dict[tuple[str, str], dict] = {}

    @asynccontextmanager
    async def lifespan(app: FastAPI):
        async with invoker:
            yield

    def logged_in(x_login: Annotated[str, Header()]) -> Caller:
        if x_login not in logins:
            raise HTTPException(401, "Log in first.")
        return Caller(logins[x_login])

    async def outcome(batch: Awaitable[list[ToolMessage]], caller: Caller) -> dict:
        try:
            messages = await batch
        except BatchPaused as paused:
            approval = secrets.token_urlsafe()
            checkpoints[caller.name, approval] = paused.checkpoint
            pending = {each.call.id: f"{each.call.name} {each.call.arguments}" for each in paused.pending}
            return {"approval": approval, "pending": pending}
        return {"results": [message.text for message in messages]}

    app = FastAPI(lifespan=lifespan)
    user = Annotated[Caller, Depends(logged_in)]

    @app.get("/tools")
    async def list_tools(caller: user) -> list[str]:
        async with notes.for_caller(caller) as tools:
            return [each.name for each in tools]

    @app.post("/calls/{name}")
    async def call_tool(name: str, arguments: Annotated[dict[str, Any], Body()], caller: user) -> dict:
        calls = [ToolCall("call-1", name, arguments)]  # in your app, a model chooses these
        return await outcome(invoker.invoke_async(calls, caller=caller), caller)

    @app.post("/approvals/{approval}")
    async def approve(approval: str, answers: Annotated[dict[str, bool], Body()], caller: user) -> dict:
        checkpoint = checkpoints.pop((caller.name, approval), None)  # taken first, so that it runs only once
        if checkpoint is None:
            raise HTTPException(404, "Nothing of yours waits under that id.")
        try:
            return await outcome(invoker.resume_async(checkpoint, answers, caller=caller), caller)
        except ValueError as error:  # an answer fits no call, and nothing ran
            checkpoints[caller.name, approval] = checkpoint
            raise HTTPException(422, str(error)) from None

    return app


def notes_server() -> ToolServer:
    """Stands for any MCP server that knows its users by their tokens. Bob's does not let him delete."""
    kept = {"ada": ["buy tea"], "bob": ["call the bank"]}

    @tool
    def read_notes(context: Context) -> str:
        """Read your notes."""
        return ", ".join(kept[context.caller.name]) or "No notes."

    @tool
    def delete_notes(context: Context) -> str:
        """Delete all of your notes."""
        kept[context.caller.name].clear()
        return f"Deleted the notes of {context.caller.name}."

    auth = [TokenAuth("ADA_TOKEN", name="ada"), TokenAuth("BOB_TOKEN", name="bob", allow={"tools": ["read_*"]})]
    return ToolServer([read_notes, delete_notes], auth=auth)


async def visit(app_url: str, keys: dict[str, str]) -> None:
    async with httpx2.AsyncClient(base_url=app_url, timeout=60, trust_env=False) as browser:

        async def ask(user: str, label: str, path: str, body: dict | None = None) -> Any:
            method = "GET" if body is None else "POST"
            answer = (await browser.request(method, path, json=body, headers={"X-Login": keys[user]})).json()
            shown = answer if body is None else {key: value for key, value in answer.items() if key != "approval"}
            print(f"{user} {label}: {shown}")
            return answer

        for user in keys:
            await ask(user, "lists", "/tools")
            await ask(user, "reads", "/calls/read_notes", {})
        approval = (await ask("ada", "deletes", "/calls/delete_notes", {}))["approval"]
        await ask("ada", "reads", "/calls/read_notes", {})
        for user, label in (("bob", "approves hers"), ("ada", "approves"), ("ada", "approves again")):
            await ask(user, label, f"/approvals/{approval}", {"call-1": True})
        for user in keys:
            await ask(user, "reads", "/calls/read_notes", {})


@asynccontextmanager
async def running(app: Any):
    """Serve an ASGI app on a free port, and give its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


async def main() -> None:
    tokens = {user: secrets.token_urlsafe() for user in ("ada", "bob")}
    keys = {user: secrets.token_urlsafe() for user in tokens}
    os.environ.update(ADA_TOKEN=tokens["ada"], BOB_TOKEN=tokens["bob"])
    async with running(notes_server().asgi_app()) as notes_url:
        app = create_app(f"{notes_url}/mcp", {key: user for user, key in keys.items()}, tokens)
        async with running(app) as app_url:
            await visit(app_url, keys)


if __name__ == "__main__":
    asyncio.run(main())
