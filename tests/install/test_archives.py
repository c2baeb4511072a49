"""What the wheel and the sdist hold."""

import ast
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import peermv

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
SYSTEMS = ["linux x86_64", "linux aarch64", "darwin x86_64", "darwin arm64", "win32 AMD64", "win32 ARM64"]


@pytest.mark.parametrize("kind", ["wheel", "wheel_from_sdist"])
def test_a_wheel_holds_the_whole_package_and_nothing_else(kind, request):
    sources = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "peermv").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(request.getfixturevalue(kind)) as archive:
        names = set(archive.namelist())
    assert {
        name for name in names if not name.startswith(f"peermv-{peermv.__version__}.dist-info/")
    } == sources
    assert {"peermv/py.typed", "peermv/peer/node.py", "peermv/experiments/report.html.jinja"} <= names


def test_the_sdist_can_run_the_tests_and_compose(sdist):
    with tarfile.open(sdist) as archive:
        top_level = {name.split("/")[1] for name in archive.getnames()}
    assert {"Makefile", "constraints.txt", "tests", "Dockerfile", "docker", "docker-compose.yml"} <= top_level
    assert not top_level & {"peer", "coordinator", "protocol", ".venv"}


def on_system(lines, system):
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    markers = dict(zip(("sys_platform", "platform_machine"), system.split(), strict=True))
    return [one for one in requirements if one.marker is None or one.marker.evaluate(markers)]


def pins_on(system):
    pins = on_system((ROOT / "constraints.txt").read_text("utf-8").splitlines(), system)
    versions = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pins}
    assert len(versions) == len(pins)
    return versions


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_dependency_is_pinned_within_its_range(system):
    pins = pins_on(system)
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        for requirement in on_system(group, system):
            if requirement.name != "peermv":
                assert pins[canonicalize_name(requirement.name)] in requirement.specifier


@pytest.mark.parametrize("system", SYSTEMS)
def test_no_system_is_asked_for_a_package_that_has_no_build_for_it(system):
    requirements = on_system(PROJECT["dependencies"], system)
    takes_newer_numba = all("0.63.0" in one.specifier for one in requirements if one.name == "numba")
    assert takes_newer_numba == (system != "darwin x86_64")
    assert any(one.name == "mtkahypar" for one in requirements) == (system != "win32 ARM64")


def test_every_import_is_a_declared_dependency():
    imported = set()
    for source in (ROOT / "peermv").rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
                imported |= {
                    arg.value.partition(".")[0] for arg in node.args if isinstance(arg, ast.Constant)
                }
    providers = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"peermv"}
    needed = {canonicalize_name(providers.get(name, [name])[0]) for name in outside}
    optional = {"dask", "distributed"}  # the extra `dask`
    assert needed - optional == {Requirement(line).name for line in PROJECT["dependencies"]}
