"""`--weight GLOB=N`: which files count how often."""

import posixpath
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.api import Notify, UsageError


def settle_weights(spec: TrainBpe, paths: Sequence[str], notify: Notify) -> dict[str, Any]:
    """Match each --weight with the files, and return the settings for `weight_of`.

    A glob is first looked for below the folder that holds all files: "de/*" must not match
    /data/de/corpus/en/a.txt. If it is not found there, it may name that folder too.
    """
    common, weights = posixpath.commonprefix([*paths]).rpartition("/")[0], []
    for glob, _, weight in (each.rpartition("=") for each in spec.weights):
        glob = glob.removeprefix("./").rstrip("/")
        counts = {top: sum(_is_match(glob, top, path) for path in paths) for top in (common, "")}
        if not any(counts.values()):
            raise UsageError(f"--weight {glob} matches no input. The first is {paths[0]}.")
        top = common if counts[common] else ""
        notify(f"--weight {glob}={weight}: {counts[top]:,} of {len(paths):,} files.")
        weights.append([glob, top, int(weight)])
    return {"weights": weights} if weights else {}


def weight_of(path: str, settings: Mapping[str, Any]) -> int:
    """Return a file's weight, which is that of the last glob that matches it."""
    rules = reversed(settings.get("weights", []))
    return next((int(weight) for glob, top, weight in rules if _is_match(glob, top, path)), 1)


def _is_match(glob: str, top: str, path: str) -> bool:
    """Return whether a glob names the end of a path, or a folder in it."""
    forms = (before + glob + after for before in ("", "*/") for after in ("", "/*"))
    return any(fnmatchcase(path.removeprefix(top), form) for form in forms)
