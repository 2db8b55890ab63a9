"""Installed outside the checkout, with nothing but what the package declares."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.corpora import contents

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.timeout(900)
def test_from_a_wheel_and_from_a_git_url(tmp_path, corpus):
    source, venv = tmp_path / "source", tmp_path / "venv"
    left_out = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, ignore=left_out)
    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@localhost", "-C", source]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run(*git, *step, check=True)
    run(sys.executable, "-m", "venv", venv, check=True)

    def pip(*arguments):
        result = run(venv / "bin/pip", *arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr

    def train(out):
        return run(venv / "bin/shardmill", "train-bpe", corpus, "-o", out, cwd=tmp_path)

    quick = ["--no-compile"]  # No constraints: users get the newest versions that we allow.
    pip("wheel", "--no-deps", source)
    [wheel] = tmp_path.glob("*.whl")
    pip("install", *quick, wheel)
    assert 'pip install "shardmill[bpe]"' in train("base").stderr

    pip("install", *quick, f"{wheel}[bpe]")
    assert train("wheel").returncode == 0
    encoded = run(venv / "bin/shardmill", "encode", "--tokenizer=wheel", "--text=a", cwd=tmp_path)
    assert encoded.stdout == '{"id":"-:1","ids":[65]}\n', encoded.stderr

    [package] = venv.glob("lib/*/site-packages/shardmill")
    of_the_wheel = contents(package)
    pip("uninstall", "-y", "shardmill")
    pip("install", *quick, f"shardmill[bpe] @ git+file://localhost{source}")
    assert contents(package) == {
        name: content for name, content in of_the_wheel.items() if "__pycache__" not in name
    }
