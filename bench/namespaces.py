"""Network namespaces on a private bridge, made for one benchmark and removed after it. Needs root."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

from tests.support.servers import Postgres, Redis

NETWORK = "198.18.77"  # from the range set aside for benchmarks
HOST = f"{NETWORK}.1"


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


class Namespace:
    def __init__(self, name):
        self.name = name  # also that of its link's end on the bridge
        self.prefix = ["ip", "netns", "exec", name]

    def set_link(self, state):
        """With its link down, packets vanish and no connection is told."""
        ip(f"link set {self.name} {state}")


@contextmanager
def bridged_namespaces(count):
    if ip(f"route show root {NETWORK}.0/24"):
        raise SystemExit(f"{NETWORK}.0/24 is in use on this machine.")
    bridge, spaces = f"cs{os.getpid()}", []
    with ExitStack() as undo:
        ip(f"link add {bridge} type bridge")
        undo.callback(ip, f"link delete {bridge}")
        ip(f"address add {HOST}/24 dev {bridge}")
        ip(f"link set {bridge} up")
        for number in range(count):
            name = f"{bridge}-{number}"
            ip(f"netns add {name}")
            undo.callback(ip, f"netns delete {name}")
            ip(f"link add {name} type veth peer name eth0 netns {name}")
            undo.callback(ip, f"link delete {name}")
            ip(f"link set {name} master {bridge} up")
            ip(f"-n {name} address add {NETWORK}.{number + 2}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
            spaces.append(Namespace(name))
        yield spaces


class BridgedPostgres(Postgres):
    def __init__(self, **settings):
        super().__init__(listen_addresses=f"127.0.0.1,{HOST}", **settings)

    def prepare(self):
        super().prepare()
        with (self.folder / "data" / "pg_hba.conf").open("a") as rules:
            rules.write(f"host all all {NETWORK}.0/24 trust\n")


class BridgedRedis(Redis):
    def arguments(self):
        return [*super().arguments(), "--bind", "127.0.0.1", HOST, "--protected-mode", "no"]
