"""Tell a reasoning model's thoughts from its answer."""

START, END = "<think>", "</think>"


def split_thoughts(text: str, *, is_open: bool = False) -> tuple[str | None, str]:
    """Return a text's thoughts, if it starts with any, and the rest.

    With `is_open`, the prompt has begun them.
    """
    if not is_open and not text.lstrip().startswith(START):
        return None, text
    thoughts, _, answer = text.lstrip().removeprefix(START).partition(END)
    return thoughts.strip() or None, answer.lstrip()
