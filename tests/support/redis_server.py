"""A real Redis on loopback, as `make nginx` unpacks it. `REDIS_SERVER` names another program, such as valkey-server."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.peers import PEERS
from tests.support.processes import eventually, free_port, listener

PASSWORD = "a-made-up-password"
UNPACKED = PEERS / "redis"


class RedisServer:
    """It keeps its port and its data when it is stopped and started again."""

    def __init__(self, folder):
        self.folder, self.port, self._running = folder, free_port(), ExitStack()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def start(self):
        program = os.environ.get("REDIS_SERVER") or UNPACKED / "usr" / "bin" / "redis-server"
        libraries = {"LD_LIBRARY_PATH": os.pathsep.join(map(str, UNPACKED.glob("**/lib/*-linux-gnu")))}
        address = ["--bind", "127.0.0.1", "--port", self.port, "--requirepass", PASSWORD]
        command = [program, *address, "--dir", self.folder, "--appendonly", "yes", "--save", ""]
        self.process = self._running.enter_context(
            listener(command, self.port, env=libraries, stdout=subprocess.DEVNULL)
        )
        assert eventually(self._answers, 30)

    def stop(self):
        self._running.close()

    def client(self):
        import redis  # not installed where only the other tests run

        return redis.Redis.from_url(self.url)

    def everything_written(self):
        """Each command that changed the data, as Redis logged it."""
        return b"".join(file.read_bytes() for file in self.folder.glob("**/*.aof"))

    def _answers(self):
        import redis

        try:
            with self.client() as client:
                return client.ping()
        except redis.ConnectionError:  # it is still loading its data
            return False


@contextmanager
def redis_server(*, started=True):
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(Path(folder))
        try:
            if started:
                server.start()
            yield server
        finally:
            server.stop()
