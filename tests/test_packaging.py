import os
import re
import site
import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.commands import ROOT, finish, until
from tests.deployments.operating import Api

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["setuptools"]["packages"]
LAYERS = PROJECT["tool"]["importlinter"]["contracts"][0]["layers"]
FOLDERS = set(re.findall(r"\w+", " ".join(LAYERS))) - {"kinds"}
OFFLINE = ("-q", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check")
FILES = [
    path.relative_to(ROOT)
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
]


def package_of(folder):
    return ".".join(("memtrial", *folder.parts))


def test_the_package_list_matches_the_tree():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == FOLDERS | {"tests"}
    found = {package_of(path.parent) for path in FILES if path.suffix == ".py"}
    assert sorted(PACKAGES) == sorted({"memtrial", *found})


def test_the_package_data_matches_the_tree():
    patterns = [
        "/".join((*package.split(".")[1:], pattern))
        for package, patterns in PROJECT["tool"]["setuptools"]["package-data"].items()
        for pattern in patterns
    ]
    data = [path.as_posix() for path in FILES if path.suffix != ".py"]
    for path in data:
        assert any(fnmatch(path, p) and p.count("/") == path.count("/") for p in patterns), path
    for pattern in patterns:
        assert list(ROOT.glob(pattern)), pattern


def test_the_lock_file_holds_every_dependency_and_no_address():
    lock = (ROOT / "requirements.lock").read_text()
    assert "://" not in lock
    pinned = {canonicalize_name(n): v for n, v in re.findall(r"(?m)^(\S+)==(\S+)", lock)}
    extras = PROJECT["project"]["optional-dependencies"].values()
    for text in (*PROJECT["project"]["dependencies"], *(r for extra in extras for r in extra)):
        # tests/live/services/memu.sh pins MemU.
        if (wanted := Requirement(text)).name not in ("memtrial", "memu-py"):
            assert pinned[canonicalize_name(wanted.name)] in wanted.specifier, text


def install(source, folder):
    """A new environment that borrows the dependencies but not the checkout."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    pip = [folder / "bin" / "python", "-m", "pip", "install", "--ignore-installed"]
    subprocess.run([*pip, *OFFLINE, source], check=True)
    assert (packages / "memtrial" / "py.typed").exists()
    assert not (packages / "memtrial" / "tests").exists()

    def start(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([folder / "bin" / "memtrial", *arguments], **pipes)

    return start


@pytest.fixture
def clone(tmp_path):
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


@pytest.mark.slow
def test_an_installed_wheel_runs_the_demo_with_no_server_and_serves(
    clone, tmp_path, prefect_server, monkeypatch
):
    wheel = [sys.executable, "-m", "pip", "wheel", *OFFLINE, "-w", tmp_path, clone]
    subprocess.run(wheel, check=True)
    memtrial = install(next(tmp_path.glob("*.whl")), tmp_path / "venv")
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))

    demo = finish(memtrial("run")).ok()
    assert "VERIFIED" in demo.out
    assert Path(demo.out.splitlines()[-1].removeprefix("Report: ")).is_file()
    starting, *progress = demo.err.splitlines()
    assert starting.startswith("Starting a temporary Prefect server")
    assert all(re.fullmatch(r"\w+: \d+/\d+ tasks", line) for line in progress)

    serve = memtrial("serve", "--port", "0")
    try:
        api = Api(re.search(r"http://\S+", serve.stdout.readline())[0] + "/api")
        assert until(api.deployments).keys() >= {"benchmark/smoke"}
    finally:
        serve.terminate()
        finish(serve).ok()


@pytest.mark.slow
def test_an_install_from_a_git_url_runs_and_records_its_commit(clone, tmp_path, prefect_server):
    memtrial = install(f"git+{clone.as_uri()}", tmp_path / "venv")
    result = finish(memtrial("run", "--limit", "1", "--json")).ok()
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=clone, text=True)
    assert result.json["metadata"]["git_commit"] == commit.strip()
