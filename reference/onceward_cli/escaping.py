"""Making untrusted text safe to write to a terminal or an XML file."""


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character of `text` by its Python escape sequence.

    This keeps an adapter's or an agent's output from moving the cursor or changing colours.
    """
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def escape_unprintable_lines(text: str) -> str:
    """Apply `escape_unprintable` to each line of `text`, and keep its line breaks."""
    return "\n".join(map(escape_unprintable, text.split("\n")))
