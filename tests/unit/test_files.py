import contextlib
import os

import pytest

from shardmill.client import TrainBpe, UsageError
from shardmill.client.locations import absolute_input
from shardmill.tasks.corpus.files import list_files


@pytest.fixture
def names(tmp_path):
    for name in ["b.jsonl", "a.JSONL", "x/c.jsonl", "x/notes.md", ".git/d.jsonl", "out/e.jsonl"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")

    def listed(*inputs):
        listing = list_files(
            [f"{tmp_path}/{name}" for name in inputs], f"{tmp_path}/out", TrainBpe()
        )
        return [file.path.removeprefix(f"{tmp_path}/") for file in listing.files]

    return listed


def test_a_folder_gives_its_files_in_order_without_hidden_ones_or_the_output(names, tmp_path):
    assert names("") == names("*") == names("**") == ["a.JSONL", "b.jsonl", "x/c.jsonl"]
    assert list_files([f"{tmp_path}/x"], "/out", TrainBpe()).passed_over == [
        f"{tmp_path}/x/notes.md"
    ]


def test_a_recursive_glob_leaves_hidden_folders_out(names):
    assert names("**/*.jsonl") == ["b.jsonl", "x/c.jsonl"]


def test_inputs_keep_their_order_and_a_file_counts_once(names):
    assert names("x", "b.jsonl", "*.jsonl") == ["x/c.jsonl", "b.jsonl"]


def test_links_are_followed_and_a_broken_one_is_not_passed_in_silence(names, tmp_path):
    (tmp_path / "y").mkdir()
    (tmp_path / "y/folder").symlink_to(tmp_path / "x")
    (tmp_path / "y/link.jsonl").symlink_to(tmp_path / "b.jsonl")
    assert names("y") == ["y/folder/c.jsonl", "y/link.jsonl"]
    (tmp_path / "b.jsonl").unlink()
    with pytest.raises(UsageError, match="broken link"):
        names("y")


def test_a_name_that_looks_like_a_glob_is_taken_as_it_is(names, tmp_path):
    (tmp_path / "[b].jsonl").write_text("{}")
    assert names("[b].jsonl") == ["[b].jsonl"]


@pytest.mark.parametrize("missing", ["nothing.jsonl", "*.csv"])
def test_one_input_without_a_match_is_refused(names, missing):
    with pytest.raises(UsageError, match="matches"):
        names("b.jsonl", missing)


def test_files_of_no_known_format_alone_need_the_option(names, tmp_path):
    with pytest.raises(UsageError, match=r"notes\.md tells no format.*--input-format"):
        names("x/notes.md")
    assert len(list_files([f"{tmp_path}/x"], None, TrainBpe(input_format="text")).files) == 2


def test_a_pipe_or_a_name_that_is_not_unicode_is_refused(names, tmp_path):
    os.mkfifo(tmp_path / "x/pipe.jsonl")
    with pytest.raises(UsageError, match="is a pipe"):
        names("x/pipe.jsonl")
    (tmp_path / "y").mkdir()
    with contextlib.suppress(OSError):  # macOS allows no such name.
        (tmp_path / "y/caf\udce9.jsonl").write_text("{}")
    with pytest.raises(UsageError, match=r"not UTF-8|No file"):
        names("y")


def test_the_working_folders_name_is_not_part_of_a_relative_glob(tmp_path, monkeypatch):
    (folder := tmp_path / "w[1]").mkdir()
    (folder / "a.jsonl").write_text("{}")
    monkeypatch.chdir(folder)
    for name in ("*.jsonl", "a.jsonl", "."):
        [file] = list_files([absolute_input(name)], None, TrainBpe()).files
        assert file.path == str(folder / "a.jsonl")
