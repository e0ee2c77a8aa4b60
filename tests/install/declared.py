"""What pyproject.toml declares, and what the code imports."""

import ast
import sys
import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src" / "callsheet"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def requirements(extra=None):
    """The base's, or those that an extra adds."""
    found = []
    for requirement in map(Requirement, EXTRAS[extra] if extra else PROJECT["dependencies"]):
        if requirement.name == "callsheet":
            found += (each for included in requirement.extras for each in requirements(included))
        else:
            found.append(requirement)
    return found


def names(requirements):
    return {canonicalize_name(requirement.name) for requirement in requirements}


def with_dependencies(requirements):
    found = list(requirements)
    for requirement in found:
        for needed in map(Requirement, metadata.requires(requirement.name) or ()):
            applies = not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *requirement.extras))
            if applies and needed not in found:
                found.append(needed)
    return found


@cache
def providers():
    """The installed distributions behind each top-level module."""
    return {module: set(map(canonicalize_name, found)) for module, found in metadata.packages_distributions().items()}


def libraries_imported_by(path):
    modules = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Import():
                modules.update(alias.name for alias in node.names)
            case ast.ImportFrom(module=module, level=0) | ast.Call(ast.Name("import_module"), [ast.Constant(module)]):
                modules.add(module)
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"callsheet", "tests", "bench"}


def unprovided(modules, distributions):
    return {module for module in modules if not providers().get(module, set()) & distributions}
