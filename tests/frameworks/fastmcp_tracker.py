"""servers/tracker.py as it is written for FastMCP, in the file that TRACKER_DB names.

`python fastmcp_tracker.py NAME` makes a key for NAME. `fastmcp run fastmcp_tracker.py --transport http` asks for it.
"""

import os
import secrets
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from hashlib import sha256
from typing import Literal

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ResourceError, ToolError
from fastmcp.server.auth import AccessToken, TokenVerifier
from fastmcp.server.dependencies import get_access_token

SCHEMA = """
CREATE TABLE IF NOT EXISTS keys (digest BLOB PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS issues (
    id INTEGER PRIMARY KEY, project TEXT NOT NULL, title TEXT NOT NULL, author TEXT, status TEXT DEFAULT 'open');
"""
# The functions are async, so that all of them use the connection from one thread.


def connect() -> sqlite3.Connection:
    db = sqlite3.connect(os.environ.get("TRACKER_DB", "tracker.db"), isolation_level=None)
    db.row_factory = sqlite3.Row
    db.executescript(SCHEMA)
    return db


def make_key(name: str) -> str:
    key = secrets.token_urlsafe()
    with closing(connect()) as db:
        db.execute("INSERT INTO keys VALUES (?, ?)", [sha256(key.encode()).digest(), name])
    return key


@asynccontextmanager
async def lifespan(server):
    with closing(connect()) as db:
        yield {"db": db}


class KeyHolder(TokenVerifier):
    async def verify_token(self, token: str) -> AccessToken | None:
        with closing(connect()) as db:
            row = db.execute("SELECT name FROM keys WHERE digest = ?", [sha256(token.encode()).digest()]).fetchone()
        return row and AccessToken(token=token, client_id=row["name"], scopes=[])


server = FastMCP("tracker", lifespan=lifespan, auth=KeyHolder(), mask_error_details=True)


@server.tool
async def use_project(name: str, context: Context) -> str:
    """Choose the project that the other tools work in. At first it is "inbox"."""
    await context.set_state("project", name)
    return f"Working in {name}."


@server.tool
async def add_issues(titles: list[str], context: Context) -> list[int]:
    """Open an issue for each title, and give their ids."""
    db, token = context.lifespan_context["db"], get_access_token()
    project, ids = await context.get_state("project") or "inbox", []
    for title in titles:
        values = [project, title, token and token.client_id]
        ids.append(db.execute("INSERT INTO issues (project, title, author) VALUES (?, ?, ?)", values).lastrowid)
        await context.report_progress(len(ids), len(titles))
    return ids


@server.tool(annotations={"readOnlyHint": True})
async def list_issues(context: Context, status: Literal["open", "closed"] = "open") -> list[dict]:
    """List the project's issues."""
    db, project = context.lifespan_context["db"], await context.get_state("project") or "inbox"
    return [dict(row) for row in db.execute("SELECT * FROM issues WHERE project = ? AND status = ?", [project, status])]


@server.tool
async def close_issue(id: int, context: Context) -> str:
    """Close an issue."""
    if not context.lifespan_context["db"].execute("UPDATE issues SET status = 'closed' WHERE id = ?", [id]).rowcount:
        raise ToolError(f"There is no issue {id}.")
    return f"Closed issue {id}."


@server.resource("issues://{id}")
async def issue(id: int, context: Context) -> dict:
    """One issue."""
    row = context.lifespan_context["db"].execute("SELECT * FROM issues WHERE id = ?", [id]).fetchone()
    if row is None:
        raise ResourceError(f"There is no issue {id}.")
    return dict(row)


@server.prompt
async def triage(project: str, context: Context) -> str:
    """Ask for a project's open issues to be ranked."""
    db = context.lifespan_context["db"]
    rows = db.execute("SELECT id, title FROM issues WHERE project = ? AND status = 'open'", [project])
    return "Rank these issues by urgency:" + "".join(f"\n{row['id']}. {row['title']}" for row in rows)


if __name__ == "__main__":
    print(make_key(sys.argv[1]))
