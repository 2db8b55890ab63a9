import pytest

from shardmill.client import UsageError
from shardmill.tasks.corpus.files import list_files


@pytest.fixture
def names(tmp_path):
    for name in ["b.jsonl", "a.JSONL", "x/c.jsonl", "x/notes.md", ".git/d.jsonl", "out/e.jsonl"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")

    def listed(*inputs):
        listing = list_files([f"{tmp_path}/{name}" for name in inputs], f"{tmp_path}/out")
        return [file.path.removeprefix(f"{tmp_path}/") for file in listing.files]

    return listed


def test_a_folder_gives_its_files_in_order_without_hidden_ones_or_the_output(names, tmp_path):
    assert names("") == names("*") == names("**") == ["a.JSONL", "b.jsonl", "x/c.jsonl"]
    assert list_files([f"{tmp_path}/x"], "/out").passed_over == [f"{tmp_path}/x/notes.md"]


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
    with pytest.raises(FileNotFoundError):
        names("y")


def test_a_name_that_looks_like_a_glob_is_taken_as_it_is(names, tmp_path):
    (tmp_path / "[b].jsonl").write_text("{}")
    assert names("[b].jsonl") == ["[b].jsonl"]


@pytest.mark.parametrize("missing", ["nothing.jsonl", "*.csv", "x/*.md"])
def test_one_input_without_a_match_is_refused(names, missing):
    with pytest.raises(UsageError, match="matches"):
        names("b.jsonl", missing)
