"""Private PostgreSQL, Redis and PgBouncer servers on loopback, for tests and benchmarks.

with Postgres(durable=True) as server:
    url = server.create_database()
"""

import atexit
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg


class MissingServer(Exception):
    pass


def program(name, package):
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    found = shutil.which(name, path=os.pathsep.join([*map(str, versions), os.environ["PATH"], "/usr/sbin"]))
    if found is None:
        raise MissingServer(f"{name} is not installed. Install the Debian package '{package}'.")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


class Server:
    """Runs inside a `with` block. `stop()` and `start()` keep its port and its data."""

    binary = package = ""
    stop_signal = signal.SIGTERM

    def __enter__(self):
        self.program = program(self.binary, self.package)
        self.folder = Path(tempfile.mkdtemp(prefix=f"callsheet-{self.binary}-"))
        self.process = None
        self.account = {}
        if os.getuid() == 0:  # PostgreSQL and PgBouncer refuse to run as root
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        atexit.register(self.__exit__)
        self.prepare()
        self.port = free_port()
        self.start()
        return self

    def __exit__(self, *_):
        atexit.unregister(self.__exit__)
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        """Fills the folder before the first start."""

    def arguments(self):
        raise NotImplementedError

    def is_ready(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            command = [self.program, *self.arguments()]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, cwd=self.folder, **self.account)
        deadline = time.monotonic() + 60
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.binary} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.01)

    def stop(self):
        if self.process is not None:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()


class Postgres(Server):
    """`durable` keeps fsync on, as a benchmark must. It stops as in a crash, and recovers from its log."""

    binary, package = "postgres", "postgresql"
    stop_signal = signal.SIGQUIT

    def __init__(self, *, durable=False, **settings):
        quick = {} if durable else {"fsync": "off", "full_page_writes": "off", "shared_buffers": "32MB"}
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **quick, **settings}
        self._numbers = itertools.count(1)

    def prepare(self):
        initdb = Path(self.program).with_name("initdb")
        options = ["--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *options, "data"], check=True, capture_output=True, cwd=self.folder, **self.account)

    def arguments(self):
        return ["-D", "data", "-p", str(self.port), *(f"--{name}={value}" for name, value in self.settings.items())]

    def is_ready(self):
        return psycopg.pq.PGconn.ping(self.url().encode()) == psycopg.pq.Ping.OK

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def new_name(self):
        return f"db{next(self._numbers)}"

    def create_database(self, options=""):
        """The URL of a new, empty database."""
        name = self.new_name()
        self.execute(f"create database {name} {options}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"drop database {url.rpartition('/')[2]} with (force)")


class PgBouncer(Server):
    """Transaction mode, with default settings otherwise."""

    binary = package = "pgbouncer"

    def __init__(self, postgres):
        self.postgres = postgres

    def arguments(self):
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
        )
        for name in ("users", "pgbouncer.ini"):
            (self.folder / name).chmod(0o644)
        return ["pgbouncer.ini"]

    def url(self, direct_url):
        return direct_url.replace(f":{self.postgres.port}/", f":{self.port}/")


class Redis(Server):
    """It keeps nothing on disk, so a restart loses every message."""

    binary = package = "redis-server"

    def arguments(self):
        return ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--appendonly", "no"]

    def url(self, database=0):
        return f"redis://127.0.0.1:{self.port}/{database}"

    def flush(self):
        with socket.create_connection(("127.0.0.1", self.port)) as client:
            client.sendall(b"FLUSHALL\r\n")
            assert client.recv(16) == b"+OK\r\n"
