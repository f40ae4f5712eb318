"""Keeps a user's text from being run as a formula when a CSV is opened in a spreadsheet."""

import re

NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def cell(value: object) -> object:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not NUMBER.fullmatch(value):
        return f"'{value}"  # a spreadsheet would take it for a formula
    return value
