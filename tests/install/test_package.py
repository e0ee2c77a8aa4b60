import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.install.declared import PACKAGE, ROOT

# Libraries choose by sys.platform, so they are loaded first. Then Callsheet is imported again, without POSIX.
WITHOUT_POSIX = """
import importlib, os, signal, socket, sys

for name in sys.argv[1:]:
    importlib.import_module(name)
for name in sys.argv[1:]:
    del sys.modules[name]
sys.modules.update(dict.fromkeys("fcntl grp posix pty pwd readline resource syslog termios tty".split()))
for module, names in {
    os: "chown fork getuid geteuid getgid killpg mkfifo register_at_fork setsid uname O_CLOEXEC O_DIRECTORY O_NOFOLLOW",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 alarm setitimer",
    socket: "AF_UNIX",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
for name in sys.argv[1:]:
    importlib.import_module(name)
"""


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    assert packed == {path.relative_to(PACKAGE.parent).as_posix() for path in files}


def test_no_module_needs_posix_to_be_imported():
    paths = (path.relative_to(PACKAGE.parent).with_suffix("") for path in PACKAGE.rglob("*.py"))
    modules = [".".join(path.parts).removesuffix(".__init__") for path in paths if path.name != "__main__"]
    subprocess.run([sys.executable, "-c", WITHOUT_POSIX, *sorted(modules)], check=True)
