"""One HTML page about a search, or about several side by side."""

from gecnn.report.page import write_report

__all__ = ["write_report"]
