"""An issue tracker on SQLite, in the file that TRACKER_DB names.

`python servers/tracker.py NAME` makes a key. `mcpbridge serve servers/tracker.py --transport http` asks for one.
"""

import os
import secrets
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from hashlib import sha256
from typing import Annotated, Literal

import mcpbridge
from mcpbridge import Caller, Context, FromState, ToolServer, prompt, resource, tool

SCHEMA = """
CREATE TABLE IF NOT EXISTS keys (digest BLOB PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS issues (
    id INTEGER PRIMARY KEY, project TEXT NOT NULL, title TEXT NOT NULL, author TEXT, status TEXT DEFAULT 'open');
"""
# The functions are async, so that all of them use the connection from one thread.
Database = Annotated[sqlite3.Connection, FromState("db")]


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
async def lifespan():
    with closing(connect()) as db:
        yield {"db": db}


async def key_holder(token: str, db: Database) -> Caller | None:
    row = db.execute("SELECT name FROM keys WHERE digest = ?", [sha256(token.encode()).digest()]).fetchone()
    return row and Caller(row["name"])


@tool
async def use_project(name: str, context: Context) -> str:
    """Choose the project that the other tools work in. At first it is "inbox"."""
    context.session["project"] = name
    return f"Working in {name}."


@tool
async def add_issues(titles: list[str], db: Database, context: Context) -> list[int]:
    """Open an issue for each title, and give their ids."""
    project, ids = context.session.get("project", "inbox"), []
    for title in titles:
        values = [project, title, context.caller.name]
        ids.append(db.execute("INSERT INTO issues (project, title, author) VALUES (?, ?, ?)", values).lastrowid)
        context.progress(len(ids), len(titles))
    return ids


@tool(annotations={"readOnlyHint": True})
async def list_issues(db: Database, context: Context, status: Literal["open", "closed"] = "open") -> list[dict]:
    """List the project's issues."""
    project = context.session.get("project", "inbox")
    return [dict(row) for row in db.execute("SELECT * FROM issues WHERE project = ? AND status = ?", [project, status])]


@tool
async def close_issue(id: int, db: Database) -> str:
    """Close an issue."""
    if not db.execute("UPDATE issues SET status = 'closed' WHERE id = ?", [id]).rowcount:
        raise mcpbridge.ToolInvocationError(f"There is no issue {id}.")
    return f"Closed issue {id}."


@resource("issues://{id}")
async def issue(id: int, db: Database) -> dict:
    """One issue."""
    row = db.execute("SELECT * FROM issues WHERE id = ?", [id]).fetchone()
    if row is None:
        raise mcpbridge.ResourceNotFoundError(f"There is no issue {id}.")
    return dict(row)


@prompt
async def triage(project: str, db: Database) -> str:
    """Ask for a project's open issues to be ranked."""
    rows = db.execute("SELECT id, title FROM issues WHERE project = ? AND status = 'open'", [project])
    return "Rank these issues by urgency:" + "".join(f"\n{row['id']}. {row['title']}" for row in rows)


offered = [use_project, add_issues, list_issues, close_issue, issue, triage]
server = ToolServer(offered, name="tracker", lifespan=lifespan, auth=key_holder, mask_errors=True)

if __name__ == "__main__":
    print(make_key(sys.argv[1]))
