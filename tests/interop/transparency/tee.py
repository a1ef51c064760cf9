"""Stands between two stdio programs and records each line that passes. Usage: tee.py LOG COMMAND ARG..."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

log_path, *command = sys.argv[1:]
log = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
signal.signal(signal.SIGTERM, lambda *_: server.terminate())


def copy(source, sink, sender):
    with suppress(BrokenPipeError):
        for line in source:
            os.write(log, sender + b" " + line)
            sink.write(line)
            sink.flush()


threading.Thread(target=copy, args=(server.stdout, sys.stdout.buffer, b"server"), daemon=True).start()
copy(sys.stdin.buffer, server.stdin, b"client")
with suppress(BrokenPipeError):
    server.stdin.close()
with suppress(subprocess.TimeoutExpired):
    server.wait(1.5)
server.terminate()  # one with a timer running outlives its input
server.wait()
os._exit(0)
