"""Says what is wrong with a setting, and what would be right."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from gecnn.errors import brief, nearest, suggest

# Other tools' words, which no likeness of spelling would find.
OTHER_KEYS = {
    "lr": "learning_rate",
    "generations": "evaluations",
    "trials": "evaluations",
    "dataset": "name",
    "data": "name",
}
OTHER_VALUES = {"gpu": "cuda", "genetic": "ge"}
WORDINGS = {
    "int_parsing": "it should be a whole number, such as 2000 or 2e3",
    "int_parsing_size": "it has too many digits",
    "int_from_float": "it should be a whole number",
    "float_parsing": "it should be a number, such as 0.5",
    "bool_parsing": "it should be true or false",
    "string_too_short": "it should not be empty",
}
TOML_SLIPS = {
    "[\u2018\u2019\u201c\u201d]": "quotes must be straight ones",
    "[\u00a0\u2000-\u200b\u202f\ufeff]": "it has a typeset or invisible space; type the line again",
    r'"[^"]*\\': "put text with backslashes in single quotes",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true or false",
    r"=\s*(None|none|null)\b": "leave the line out for the default",
    r"=\s*(?!true\b|false\b)[A-Za-z/~]": "text goes in quotes",
    r"=\s*(\.\d|\d+,\d)": "write numbers as in 0.5 or 1000",
    r"^[\w\s.]+:": "write key = value",
}


def unknown_name(name: str, known: Collection[str]) -> str:
    """`known` holds every TABLE.KEY."""
    table, _, key = name.casefold().rpartition(".")
    keys = {other: other.partition(".")[2] for other in known}
    tables = list(dict.fromkeys(other.partition(".")[0] for other in known))
    table = nearest(table, tables) or (key if key in tables and key not in OTHER_KEYS else None) or ""
    own = [other for other in known if other.startswith(f"{table}.")]
    # A key that is spelt right is in the wrong table; a misspelt one is more likely in the right one.
    key = OTHER_KEYS.get(key, key)
    if key not in keys.values() and key not in tables:
        key = nearest(key, map(keys.__getitem__, own)) or nearest(key, keys.values()) or ""
    if meant := [other for other in own if keys[other] == key] or [o for o in known if keys[o] == key]:
        meant.sort(key=lambda other: not other.startswith("search."))  # the likelier of two seeds
        hint = f"did you mean {' or '.join(meant)}?"
    elif own:
        hint = f"the table [{table}] has {', '.join(keys[other] for other in own)}"
    else:
        hint = f"a setting is TABLE.KEY, and the tables are {', '.join(tables)}"
    return f"there is no setting {brief(name)}; {hint}"


def bad_value(fault: Mapping[str, Any], schema: Mapping[str, Any]) -> str:
    """`fault` is one of pydantic's errors, and `schema` the JSON schema of all tables."""
    table, key = fault["loc"][:2]
    rule = fault["msg"].replace("Input should", "it should").removeprefix("Value error, ")
    choices = re.findall(r"'(\w+)'", fault.get("ctx", {}).get("expected", ""))
    word = str(fault["input"])
    if (other := OTHER_VALUES.get(word.casefold())) in choices:
        word = str(other)
    hint = suggest(word, ("true", "false") if "bool" in fault["type"] else choices)
    field = schema["$defs"][table.title()]["properties"][key]
    bounds = field.get("anyOf", [field])[0]
    if "minimum" in bounds and "maximum" in bounds:
        hint = f"; its range is {bounds['minimum']:,} to {bounds['maximum']:,}"
    return f"{table}.{key} cannot be {brief(repr(fault['input']))}: {WORDINGS.get(fault['type'], rule)}{hint}"


def bad_toml(text: str, error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "its lists or tables are nested too deeply"
    if not (place := re.search(r"\(at (?:line (\d+)|end of document)", str(error))):
        return "a number has too many digits"
    line = text.rstrip().split("\n")[-1] if place[1] is None else text.split("\n")[int(place[1]) - 1]
    advice = (f"; {remedy}" for slip, remedy in TOML_SLIPS.items() if re.search(slip, brief(line)))
    return f"{error}: {brief(line.strip())}{next(advice, '')}"
