import gzip
import os
from pathlib import Path

import pytest

from hlosim import InputError
from hlosim.common.files import replacing, write_text


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    path = tmp_path / "result.json"
    write_text(path, "old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("result.json", "old")]


def test_a_file_in_place_of_the_folder_is_a_message(tmp_path):
    (tmp_path / "out").write_text("")
    with pytest.raises(InputError, match="cannot write it"):
        write_text(tmp_path / "out" / "result.json", "")


def test_text_written_under_a_gz_name_is_packed(tmp_path):
    write_text(tmp_path / "step.hlo.gz", "HloModule m")
    assert gzip.decompress((tmp_path / "step.hlo.gz").read_bytes()) == b"HloModule m"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(path, "HloModule m")
        assert (reader.read(), path.is_fifo()) == ("HloModule m", True)


def test_the_working_folder_in_place_of_the_file_is_a_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="cannot write it"):
        write_text(Path(), "")
