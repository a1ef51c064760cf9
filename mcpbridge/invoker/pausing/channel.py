"""The way back from a batch's call to the program that runs it."""

from mcpbridge.core.callers import Channel
from mcpbridge.core.replay import Replay


class BatchChannel(Channel):
    """Any call may meet an Approval that pauses, so each can remember its nested calls. Most never need to."""

    pauses = True
    _replay: Replay | None = None

    @property
    def replay(self) -> Replay:
        if self._replay is None:
            self._replay = Replay(binds_answers=True)
        return self._replay

    @replay.setter
    def replay(self, replay: Replay | None) -> None:
        self._replay, self.is_resumed = replay, True
