"""A FastAPI app's routes, in memory."""

import asyncio
import threading
from contextlib import asynccontextmanager
from typing import Annotated

import pytest
from fastapi import APIRouter, BackgroundTasks, Cookie, Depends, FastAPI, Form, HTTPException, Request, UploadFile
from fastapi.responses import StreamingResponse
from fastapi.security import APIKeyHeader
from pydantic import BaseModel

from mcpbridge import MCPConnectionError, OpenAPIToolset, SerializationError, ToolArgumentError, ToolInvocationError


class Item(BaseModel):
    name: str
    price: float | None = 1


@pytest.fixture
def app():
    @asynccontextmanager
    async def lifespan(app):
        app.state.events.append("up")
        yield {"loop": asyncio.get_running_loop()}
        app.state.events.append("down")

    app = FastAPI(lifespan=lifespan, generate_unique_id_function=lambda route: route.name)
    app.state.events = []
    files = APIRouter()

    @app.put("/items/{name}")
    def put_item(name: str, item: Item, key: Annotated[str, Depends(APIKeyHeader(name="X-Key"))], tag: bool = False):
        if name == "gone":
            raise HTTPException(404, "No such item")
        return [name, item, key, tag]

    @app.post("/upload")
    async def upload(file: UploadFile, note: Annotated[str, Form()], seen: Annotated[int | None, Cookie()] = None):
        return [file.filename, (await file.read()).decode(), note, seen]

    @app.get("/loop")
    async def loop(request: Request):
        return asyncio.get_running_loop() is getattr(request.state, "loop", getattr(app.state, "loop", None))

    @app.get("/crash")
    def crash():
        raise RuntimeError("inner words")

    @files.get("/{where:path}")
    def read_file(where: str):
        return where

    app.include_router(files, prefix="/files")
    return app


def test_routes_run_through_the_apps_own_checks_and_lifespan(app, caplog):
    with OpenAPIToolset.from_app(app, token="app-key") as tools:
        put = tools["put_item"]
        assert put.invoke(name="a b", body_name="c", price=None, tag=True) == [
            *("a b", {"name": "c", "price": None}, "app-key", True)
        ]
        with pytest.raises(ToolInvocationError, match=r"404.*No such item"):
            put.invoke(name="gone", body_name="c")
        assert tools["upload"].invoke(file="aGk=", note="n", seen=2) == ["file", "hi", "n", 2]
        assert tools["loop"].invoke() is True
        with pytest.raises(ToolInvocationError, match="500"):
            tools["crash"].invoke()
        assert "inner words" in caplog.text
        with pytest.raises(SerializationError, match="app"):
            tools.to_dict()
    assert app.state.events == ["up", "down"]


def test_a_slash_cannot_lead_to_another_route(app):
    with OpenAPIToolset.from_app(app) as tools:
        assert tools["read_file"].invoke(where="a/b.txt") == "a/b.txt"
        with pytest.raises(ToolArgumentError, match="slash"):
            tools["put_item"].invoke(name="a/b", body_name="c")


def test_inside_a_running_app_routes_run_on_its_loop(app):
    async def inside():
        app.state.loop = asyncio.get_running_loop()
        async with OpenAPIToolset.from_app(app, lifespan=False) as tools:
            return await tools["loop"].invoke_async()

    assert (asyncio.run(inside()), app.state.events) == (True, [])


def test_a_lifespan_that_fails_is_told():
    @asynccontextmanager
    async def lifespan(app):
        raise OSError("no database")
        yield

    with pytest.raises(MCPConnectionError, match="no database"):
        OpenAPIToolset.from_app(FastAPI(lifespan=lifespan)).warm_up()
    with pytest.raises(TypeError, match="FastAPI app"):
        OpenAPIToolset.from_app(object())


def test_a_stream_that_never_ends_or_breaks_is_an_error(app):
    @app.get("/stream")
    def stream(breaks: bool):
        async def chunks():
            yield b"start"
            while not breaks:
                yield b"x" * 100
            raise RuntimeError

        return StreamingResponse(chunks(), media_type="text/plain")

    with OpenAPIToolset.from_app(app, max_answer_bytes=1000) as tools:
        with pytest.raises(ToolInvocationError, match="over the limit"):
            tools["stream"].invoke(breaks=False)
        with pytest.raises(ToolInvocationError, match="did not finish its answer"):
            tools["stream"].invoke(breaks=True)


def test_a_background_task_outlasts_its_call_and_ends_before_the_app(app):
    answered = threading.Event()

    @app.post("/later")
    def later(tasks: BackgroundTasks):
        tasks.add_task(lambda: app.state.events.append(answered.wait(5)))
        return "queued"

    with OpenAPIToolset.from_app(app) as tools:
        assert tools["later"].invoke() == "queued"
        answered.set()
    assert app.state.events == ["up", True, "down"]
