"""Checks that an optional part of Shardmill is installed, without importing it."""

from importlib.util import find_spec

from shardmill.broker.errors import UsageError

_MODULES = {
    "bpe": ("fsspec", "gigatoken", "isal", "numba", "psutil", "pyarrow", "rattler", "tokenizers"),
    "s3": ("s3fs",),
    "flower": ("flower",),
}


def require(extra: str) -> None:
    if not all(find_spec(module) for module in _MODULES[extra]):
        raise UsageError(
            f'This needs Shardmill\'s "{extra}" extra. '
            f'Install it with: pip install "shardmill[{extra}]"'
        )
