import gzip

import pytest

from aggsim.scenarios.files import text
from aggsim.scenarios.files.text import read_text
from aggsim.simulator.base.errors import InputError

CONTENT = "café = 1\nb = 2\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_encodings_line_endings_and_packing_change_nothing(tmp_path, ending, encoding, pack):
    path = tmp_path / "file"
    path.write_bytes(pack(CONTENT.replace("\n", ending).encode(encoding)))
    assert read_text(path) == CONTENT


def test_a_legacy_encoding_is_named_and_not_guessed(tmp_path):
    path = tmp_path / "file"
    path.write_bytes("a\r\ncafé\r\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 2: this is not UTF-8"):
        read_text(path)
    assert read_text(path, "cp1252") == "a\ncafé\n"
    with pytest.raises(InputError, match="no text encoding called 'klingon'"):
        read_text(path, "klingon")


def test_missing_files_and_folders_are_told_apart(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="a folder"):
        read_text(tmp_path)


def test_a_gzip_file_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(gzip.compress(CONTENT.encode())[:-6])
    with pytest.raises(InputError, match="cut short"):
        read_text(tmp_path / "file")


def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 1 << 20)
    (tmp_path / "file").write_bytes(gzip.compress(b"0" * (3 << 20)))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_text(tmp_path / "file")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("content", ["Łódź,Kraków\n", "一,b\n", "a,東"])
def test_utf16_with_no_mark_may_begin_or_end_with_any_letter(tmp_path, encoding, content):
    (tmp_path / "file").write_bytes(content.encode(encoding))
    assert read_text(tmp_path / "file") == read_text(tmp_path / "file", encoding) == content
