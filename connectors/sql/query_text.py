"""Finds the inputs in a query's text, and its plain mistakes. It is the database that keeps it read-only."""

import re
from collections.abc import Collection, Mapping

_TOKEN = re.compile(
    r"""
      (?P<blank> \s+ | --[^\n]* | /\*.*?\*/ )
    | [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*` | \$(?P<quote>\w*)\$.*?\$(?P=quote)\$
    | :: | :(?P<input>[^\W\d]\w*) | \w+ | .
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENINGS = ("select", "with", "values", "table", "(")


def _tokens(query: str) -> list[re.Match[str]]:
    """Without the blanks, comments and semicolons at its end."""
    tokens = list(_TOKEN.finditer(query))
    while tokens and (tokens[-1]["blank"] or tokens[-1][0] == ";"):
        tokens.pop()
    return tokens


def inputs_of(query: str) -> list[str]:
    return list(dict.fromkeys(token["input"] for token in _tokens(query) if token["input"]))


def objection_to(query: str, inputs: Collection[str]) -> str | None:
    words = [token[0].lower() for token in _tokens(query) if not token["blank"]]
    if not words or words[0] not in _OPENINGS:
        return "a query only reads, so it starts with SELECT or WITH"
    if ";" in words:
        return "a query is one statement; remove what follows the semicolon"
    if "{{" in "".join(word for word in words if len(word) == 1) or re.search(r"\{\{\s*\$", query):
        return "a query is no template; write an input as :NAME, with no quotes round it"
    used = inputs_of(query)
    if unknown := [name for name in used if name not in inputs]:
        return f":{unknown[0]} is not under inputSchema.properties or `locked`"
    if unused := [name for name in inputs if name not in used]:
        return f"the input {unused[0]} would have no effect; write :{unused[0]}, with no quotes round it"
    return None


def for_sqlalchemy(query: str, inputs: Mapping[str, object]) -> str:
    """Escapes the other colons: `text()` looks for inputs inside quotes too, and misreads `:day::date`."""
    text = "".join(
        f" {token[0]} " if token["input"] else token[0].replace(":", r"\:") for token in _tokens(query)
    )
    for name in (name for name, value in inputs.items() if isinstance(value, list)):
        text = re.sub(rf"\(\s* :{name} \s*\)", f" :{name} ", text)  # a list brings its own brackets
    return text
