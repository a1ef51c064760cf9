"""The way back from a 2025-11-25 task, whose request has been answered already."""

from mcpbridge.core.content import Json
from mcpbridge.server.channel import Peer, Request, SessionChannel
from mcpbridge.tasks import designs
from mcpbridge.tasks.record import TaskRecord


class TaskSessionChannel(SessionChannel):
    """Progress and logs go to the session that began the task, for as long as that lasts."""

    def __init__(self, peer: Peer, params: Json) -> None:
        assert peer.session is not None
        outside_any_request = Request(
            session=peer.session,
            lifespan_context=None,
            protocol_version=peer.version,
            method="tools/call",
            params={"_meta": params.get("_meta")},
        )
        super().__init__(peer, outside_any_request)

    def tell_status(self, record: TaskRecord) -> None:
        if not self.peer.closed:
            super()._enqueue("notifications/tasks/status", designs.built_in_task(record))
        self.ended = record.has_ended

    def _enqueue(self, method: str, params: Json) -> None:
        if self.task_id is not None and not self.peer.closed:
            super()._enqueue(method, designs.related_to(self.task_id, params))
