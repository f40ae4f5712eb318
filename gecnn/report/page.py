"""Fills the page's template, and writes the file."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from gecnn import __version__
from gecnn.checkpoint.file import files_folder
from gecnn.errors import InputError
from gecnn.report import ancestry, comparison, confusion, failures, progress, repeating, usage
from gecnn.report.charts import colour
from gecnn.report.curves import curves_chart
from gecnn.report.drawing import draw_best
from gecnn.report.studies import Study, open_studies
from gecnn.report.table import candidate_table
from gecnn.results.status import STAGES
from gecnn.storage import write_atomically

TITLE = b"<title>gecnn: "  # near the start of every report


def write_report(checkpoints: list[Path], output: Path) -> None:
    studies = open_studies(checkpoints)
    target = _target(output, checkpoints)
    # A file's name may be bytes that are no UTF-8.
    write_atomically(target, _render(studies).encode(errors="backslashreplace"))


def _target(output: Path, checkpoints: Sequence[Path]) -> Path:
    """Where the page goes, unless it would replace a file that is no report."""
    try:
        target = output.expanduser().resolve()
        if target.exists() and not target.is_file():
            raise InputError(f"--output {output} is not a plain file; name one, as in report.html")
        precious = target.parent in (files_folder(path.expanduser().resolve()) for path in checkpoints)
        if target.exists() and not precious:
            with target.open("rb") as file:
                start = file.read(1024)
            precious = bool(start) and not (start.lstrip().startswith(b"<!doctype html>") and TITLE in start)
    except (OSError, RuntimeError) as error:  # the second is a loop of links
        raise InputError(f"cannot use --output {output}: {error}") from error
    if precious:
        raise InputError(
            f"--output {output} would overwrite a file that is no gecnn report; name another file"
        )
    return target


def _section(study: Study) -> dict[str, Any]:
    trainings = usage.training_spans(study)
    return {
        "study": study,
        "fitness": progress.fitness_chart(study),
        "size": progress.size_chart(study),
        "drawing": draw_best(study),
        "ancestry": ancestry.ancestry_chart(study),
        "lineage": ancestry.lineage(study),
        "curves": curves_chart(study),
        "confusion": confusion.confusion_chart(study),
        "mistakes": confusion.commonest_mistakes(study),
        "outcomes": failures.outcomes_chart(study),
        "causes": failures.causes(study),
        "usage": usage.usage_chart(trainings),
        "loads": usage.loads(trainings),
        "table": candidate_table(study),
        "experiment": repeating.experiment_file(study.record),
    }


def _comparison(studies: Sequence[Study]) -> dict[str, Any]:
    return {
        "race": comparison.convergence_chart(studies),
        "fronts": comparison.fronts_chart(studies),
        "differences": comparison.differences(studies),
        "comparable": comparison.comparable(studies),
    }


def _short(count: int) -> str:
    """1,234,567 as 1.23 M."""
    rounded = float(f"{count:.3g}")
    for prefix, unit in ("T", 1e12), ("G", 1e9), ("M", 1e6):
        if rounded >= unit:
            return f"{rounded / unit:g} {prefix}"
    return f"{count:,}"


def _render(studies: Sequence[Study]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "grouped": "{:,}".format,
        "percent": "{:.2%}".format,
        "short": _short,
        "duration": lambda seconds: timedelta(seconds=round(seconds)),
        "file_name": lambda path: Path(path).name,
    }
    environment.globals |= {"stages": STAGES, "colour": colour, "files": repeating}
    return environment.get_template("page.html").render(
        studies=studies,
        sections=[_section(study) for study in studies],
        comparison=_comparison(studies) if len(studies) > 1 else None,
        version=__version__,
        now=datetime.now(UTC),
        plotly=get_plotlyjs(),
    )
