import contextlib
import os

import pytest

from shardmill.client import TrainBpe, UsageError
from shardmill.client.locations import absolute_input
from shardmill.tasks.corpus.listing import list_files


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


def test_a_glob_follows_links_as_a_shell_does(names, tmp_path):
    (tmp_path / "y").mkdir()
    (tmp_path / "y/folder").symlink_to(tmp_path / "x")
    (tmp_path / "y/up").symlink_to(tmp_path / "y")
    assert names("y/*/c.jsonl") == names("y/**/*.jsonl") == ["y/folder/c.jsonl"]


@pytest.mark.parametrize("target", ["loop", ".", ".."])
@pytest.mark.parametrize("named", ["x", "x/loop"])
def test_a_loop_of_links_is_named_as_such(names, tmp_path, target, named):
    (tmp_path / "x/loop").symlink_to(target)
    with pytest.raises(UsageError, match=r"x/loop\S* is a loop of links"):
        names(named)


def test_the_output_is_left_out_under_any_name(tmp_path):
    for name in ("in/a.jsonl", "in/out/part-00000000.jsonl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    (tmp_path / "link").symlink_to("in")
    (tmp_path / "in/latest").symlink_to("out")
    for given, output in [("link", "in/out"), ("in", "link/out"), ("link/**/*.jsonl", "in/out")]:
        [file] = list_files([f"{tmp_path}/{given}"], f"{tmp_path}/{output}", TrainBpe()).files
        assert file.path.endswith("/a.jsonl")
    with pytest.raises(UsageError, match="would replace its own input"):
        list_files([f"{tmp_path}/link/latest"], f"{tmp_path}/in/out", TrainBpe())
