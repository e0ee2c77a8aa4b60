"""The peers live in a virtual environment of their own, so they are no dependency of the project."""

import os
import subprocess
import sys
import venv
from pathlib import Path

PINS = Path(__file__).with_name("peers.txt")


def install() -> Path:
    """Gives the environment's Python, after installing the pinned versions if they have changed."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "callsheet-peers"
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    installed = home / "ready"
    if not installed.exists() or installed.read_text() != PINS.read_text():
        print(f"Installing the peers in {home}", file=sys.stderr)
        if not installed.exists():
            venv.create(home, with_pip=True, symlinks=os.name != "nt")
        pip = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", str(PINS)]
        subprocess.run(pip, stdout=sys.stderr, check=True)
        installed.write_text(PINS.read_text())
    return python


def versions(python: Path) -> dict[str, str]:
    program = (
        "import platform, sqlite3; from importlib.metadata import version; "
        "print(version('langgraph'), version('dbos'), platform.python_version(), sqlite3.sqlite_version)"
    )
    found = subprocess.check_output([python, "-c", program], text=True).split()
    return dict(zip(("LangGraph", "DBOS", "Peers' Python", "Peers' SQLite"), found, strict=True))
