"""The experiment file that repeats a search."""

import json

from gecnn.records import Record

EXPERIMENT, GRAMMAR = "experiment.toml", "grammar.bnf"


def experiment_file(record: Record) -> str:
    """Every setting on which the history depends, so that a later release's defaults change nothing."""
    settings = record.experiment.settings() | {"search.grammar": GRAMMAR}
    if record.repeating_settings:
        settings |= {**record.repeating_settings, "search.hours": None}
    idle = ("cluster", "data", "training", "final") if record.has_fitness_function else ("cluster",)
    tables: dict[str, list[str]] = {}
    for name, value in settings.items():
        table, key = name.split(".")
        if table not in idle and value is not None:
            # JSON's numbers, strings and lists are TOML's too.
            tables.setdefault(table, []).append(f"{key} = {json.dumps(value, ensure_ascii=False)}\n")
    return "\n".join(f"[{table}]\n{''.join(lines)}" for table, lines in tables.items())
