"""The outcome of holding one computation against its reference."""

from typing import NamedTuple


class Comparison(NamedTuple):
    subject: str
    error: float  # relative
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance  # NaN fails

    def __str__(self) -> str:
        return f"{self.subject} is {self.error:.2%} from the reference, and {self.tolerance:.0%} is allowed"
