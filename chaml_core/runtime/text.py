"""Users' text: on a terminal, in a sentence, and compared by its letters."""

import re


def printable(line: str) -> str:
    """Show a control character in a name as its escape, so that it cannot act on the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def fold(name: str) -> str:
    """Reduce a name to its letters and digits, so that 'User ID' and 'user_id' are one."""
    return re.sub(r"[\W_]", "", name.casefold())
