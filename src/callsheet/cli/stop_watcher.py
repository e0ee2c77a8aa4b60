"""A process that kills a command which was told to stop, and cannot because a step holds the GIL.

Without the GIL a signal only puts its number on the wake-up socket, so that is where the watcher looks. It runs this
file as a script, and so may import only the standard library.
"""

import os
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)
LOOK_SECONDS = 0.1


@contextmanager
def watching(wake_ups: socket.socket, grace: float, leaving: float) -> Iterator[None]:
    """The caller must leave each signal on the socket until it has set a limit to the stop itself."""
    import subprocess
    import threading

    from callsheet.process.forking import in_forked_child

    command = [sys.executable, "-I", "-S", __file__, *map(str, (os.getpid(), wake_ups.fileno(), grace, leaving))]
    starter = subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=[wake_ups.fileno()],
        start_new_session=True,
    )
    threading.Thread(target=starter.wait, daemon=True).start()
    assert starter.stdin is not None
    with starter.stdin as lifeline:  # closed by this process's death too
        in_forked_child(lifeline.close)
        yield


def unread_signals(wake_ups: socket.socket) -> int:
    try:
        return sum(number in SIGNALS for number in wake_ups.recv(4096, socket.MSG_PEEK | socket.MSG_DONTWAIT))
    except OSError:  # nothing is there, or it has been closed
        return 0


def _watch(pid: int, wake_ups: socket.socket, grace: float, leaving: float) -> None:
    deadline = float("inf")
    while time.monotonic() < deadline:
        if deadline == float("inf"):
            select.select([sys.stdin, wake_ups], [], [])
        if count := unread_signals(wake_ups):
            seconds = {1: grace + leaving, 2: leaving}.get(count, 0.0)
            deadline = min(deadline, time.monotonic() + seconds)
        if select.select([sys.stdin], [], [], LOOK_SECONDS)[0]:
            return
    os.kill(pid, signal.SIGKILL)
    print("A step held the GIL and kept the process from stopping, so it was killed.", file=sys.stderr)


if __name__ == "__main__":
    for number in SIGNALS:  # a supervisor may signal every process of the service
        signal.signal(number, signal.SIG_IGN)
    if not os.fork():  # so that a step which waits for all its children does not wait for this one
        _watch(int(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])), float(sys.argv[3]), float(sys.argv[4]))
