"""Timings as a Markdown table."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from benchmarks.speed.case import Case, Timing
from benchmarks.speed.contenders import GECNN, PEERS, Contender

Timings = Mapping[Contender, Mapping[Case, Timing | None]]

NAMES = {"probes": "`networks.txt`", "shallow": "Paper, shallow", "deep": "Paper, deep", "modern": "Modern"}


def _figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _seconds(timing: Timing | None, compiles: bool) -> str:
    if not timing:
        return "failed"
    return "~" * timing.scaled + _figure(timing.total) + f" ({_figure(timing.steady)})" * compiles


def _ratio(ours: Timing | None, peers: Sequence[Timing | None], compiles: bool) -> str:
    """gecnn's set-up counts in both figures. There is none if a peer, perhaps the fastest, has failed."""
    if not (ours and all(peers)):
        return "unknown"
    total, steady = min(peer.total for peer in peers), min(peer.steady for peer in peers)
    return f"{total / ours.total:.2f}" + f" ({steady / ours.total:.2f})" * compiles


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading(cells: Sequence[str]) -> str:
    return f"{line(cells)}\n{'|---' * len(cells)}|"


def table(cases: Sequence[Case], peers: Sequence[Contender], timings: Timings) -> str:
    rivals = {"Fastest peer / gecnn": peers} if peers else {}
    if PEERS["loader"] in peers:
        rivals = {"DataLoader / gecnn": [PEERS["loader"]], **rivals}
    contenders = [GECNN, *peers]
    head = ["Networks", "Image", "Count", "MFLOP", "Steps x batch", *(c.title for c in contenders), *rivals]
    lines = [heading(head)]
    for case in cases:
        description = (
            NAMES[case.family],
            "x".join(map(str, case.image)),
            str(len(case.networks)),
            _figure(fmean(network.flops for network in case.networks) / 1e6),
            f"{case.epochs * case.steps:,} x {case.batch}",
        )
        seconds = (_seconds(timings[contender][case], contender.compiles) for contender in contenders)
        ratios = (
            _ratio(timings[GECNN][case], [timings[p][case] for p in group], any(p.compiles for p in group))
            for group in rivals.values()
        )
        lines.append(line((*description, *seconds, *ratios)))
    return "\n".join(lines)
