"""A loopback HTTP server that keeps each request as it came off the wire, and small descriptions of it."""

import json
from dataclasses import dataclass
from email import message_from_bytes, policy

from tests.support.loopback import LoopbackServer, QuietHandler

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
BINARY = {"type": "string", "format": "binary"}
HANG_UP = object()


@dataclass
class Received:
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def parts(self):
        """Each as (name, filename, content type, bytes)."""
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        return [
            (
                part.get_param("name", header="content-disposition"),
                part.get_filename(),
                part["Content-Type"],
                part.get_payload(decode=True),
            )
            for part in message_from_bytes(head + self.body, policy=policy.HTTP).iter_parts()
        ]


class Recorder(LoopbackServer):
    """`answers` has, by path, a (status, headers, body), a function that gives one, or HANG_UP."""

    def __init__(self):
        super().__init__(_Handler)
        self.requests, self.answers = [], {}

    @property
    def last(self):
        return self.requests[-1]


class _Handler(QuietHandler):
    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.answer

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        received = Received(self.command, self.requestline.split()[1], self.headers, body)
        self.server.requests.append(received)
        answer = self.server.answers.get(received.target.partition("?")[0], (200, {}, {"ok": True}))
        if answer is HANG_UP:
            return
        status, headers, body = answer(received) if callable(answer) else answer
        if not isinstance(body, bytes):
            headers, body = {"Content-Type": "application/json", **headers}, json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def described(paths, version="3.1.0", **more):
    key = "swagger" if version == "2.0" else "openapi"
    return {key: version, "info": {"title": "Shop", "version": "1"}, "paths": paths, **more}


def one(method="get", path="/x", **operation):
    """The paths of a description whose one operation is called `op`."""
    return {path: {method: {"operationId": "op", **operation}}}


def parameter(name, location="query", schema=None, **more):
    return {"name": name, "in": location, "schema": {} if schema is None else schema, **more}


def body(schema, media_type="application/json", required=True, **more):
    return {"required": required, "content": {media_type: {"schema": schema, **more}}}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}
