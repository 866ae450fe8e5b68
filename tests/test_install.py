"""Installed, hlosim runs from anywhere, beside a user's modules of the same names as ours."""

import os
import shutil
import subprocess
import sys

import pytest

from support.shared import ROOT

UV = [sys.executable, "-m", "uv", "--quiet"]
IGNORED = shutil.ignore_patterns(".*", "build", "out", "tests", "*.egg-info", "__pycache__")


def call(*command, **options):
    subprocess.run(command, check=True, timeout=300, **options)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_shipped_scenario_writes_its_files(source, tmp_path):
    copy, site, home = (tmp_path / name for name in ("copy", "site", "home"))
    shutil.copytree(ROOT, copy, ignore=IGNORED)
    if source == "wheel":
        call(*UV, "build", "--wheel", "--no-build-isolation", "--python", sys.executable, copy)
        [package] = (copy / "dist").glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.com"
        for arguments in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "All"]):
            call("git", *arguments, cwd=copy)
        package = f"git+{copy.as_uri()}"
    alone = "--no-deps", "--no-build-isolation", "--no-cache", "--python", sys.executable
    call(*UV, "pip", "install", *alone, "--target", site, package)
    shutil.rmtree(copy)

    home.mkdir()
    for name in ("simulator", "reports", "compiler"):
        (home / f"{name}.py").write_text("raise ImportError('the user has this one')")
    # Without site, the editable install is out of sight, and the dependencies are not.
    path = os.pathsep.join([str(site), *(p for p in sys.path if p.endswith("site-packages"))])
    run = sys.executable, "-S", "-m", "hlosim", "run", "llama-fsdp", "--out", "out"
    call(*run, cwd=home, env={**os.environ, "PYTHONPATH": path})

    written = {path.name for path in (home / "out").iterdir() if path.stat().st_size}
    assert written >= {"timeline.png", "trace.json", "events.csv", "result.json", "report.html"}
    assert (site / "bin" / "hlosim").exists()
