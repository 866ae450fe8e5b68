"""The reference material beside the checkout. Tests that read it skip when it is absent."""

import gzip
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")


def shared_files(*patterns):
    """Parameters for a test: the matching files, gzipped or not. No match skips the test."""
    paths = {p for pattern in patterns for end in ("", ".gz") for p in SHARED.glob(pattern + end)}
    return [pytest.param(path, id=f"{path.parent.name}/{path.name}") for path in sorted(paths)]


def read(path):
    """The text of `path`, or of `path`.gz."""
    path = Path(path)
    if not path.exists():
        path = path.with_name(path.name + ".gz")
    return (
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    ).decode()
