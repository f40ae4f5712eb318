"""Collects the rows of a table part by part, and finds the invalid ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gecnn.data.roles import Roles
from gecnn.data.table import Images, Table


@dataclass
class Rows:
    items: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    splits: list[int] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    origins: dict[int, str] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)

    def add(
        self,
        items: Sequence[str],
        roles: Roles,
        split: int,
        origin: str,
        file: Path,
        lines: Sequence[int] = (),
    ) -> None:
        """`split` and its `origin` hold unless a column gives the splits. A whole split may lack labels."""
        labels, splits = roles.labels or [""] * len(items), roles.splits or [split] * len(items)
        labelled = {split for split, label in zip(splits, labels, strict=True) if label}
        errors = {
            row: f"{items[row]} has no label"
            for row, label in enumerate(labels)
            if not label and splits[row] in labelled
        }
        for row, error in (errors | roles.errors).items():
            self.errors[len(self.items) + row] = (
                f"{file}, {f'line {lines[row]}' if lines else items[row]}: {error}"
            )
        self.origins |= {split: f"{text} of {file.name}" for split, text in roles.origins.items()}
        if origin and not roles.origins:
            self.origins[split] = origin
        self.items += items
        self.labels += labels
        self.splits += splits
        self.groups += roles.groups or [""] * len(items)

    def table(self, images: Images, notes: Sequence[str]) -> Table:
        table = Table(images, self.items, self.labels, self.splits, self.groups, notes, self.origins)
        if not self.errors:
            return table
        valid = table.select([row for row in range(len(self.items)) if row not in self.errors])
        return replace(valid, errors=list(dict.fromkeys(self.errors[row] for row in sorted(self.errors))))
