"""`gecnn report`, with its page opened in a real Chromium."""

import shutil
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

import gecnn
from gecnn.checkpoint.file import load, save
from gecnn.config.experiment import make_experiment
from gecnn.config.loading import load_experiment
from gecnn.records import Candidate, Outcome, Record, Result, Retraining, Stage
from gecnn.report import write_report
from gecnn.report.repeating import experiment_file
from tests.conftest import require
from tests.support import gecnn as command
from tests.support import refused

SVG = "{http://www.w3.org/2000/svg}"
FORMAT_1 = Path(__file__).with_name("stored") / "format-1.h5"
BLOCK = (
    "Residual Conv2D 1x 3x3 same BatchNormalization Activation silu Conv2D 1x 3x3 same BatchNormalization End"
)
AWKWARD = (
    *("</script><img src=x>", "<b>bold</b><br>", "%{x} {{ 7*7 }}", "a &amp; &lt;b&gt; & \"c'"),
    *("007", "1e3", "twin", "twin", "2024-01-01", "$x^2$ \u732b", "<a href='x.html'>a</a>"),
)


def made_up(count, runs=1, epochs=6, classes=10, stages=2):
    """A finished search of any size, with plausible noise in place of trainings."""
    rng, candidates = Random(0), []
    for run in range(runs):
        for index in range(count):
            widths = [rng.randrange(16, 300) for _ in range(stages)]
            network = " ".join(f"Conv2D {width} 3x3 same strides=2 {BLOCK}" for width in widths)
            top = 0.93 - (0.02 + 0.2 * rng.random()) * 0.3 ** (index / count) - 1 / sum(widths)
            curve = tuple(top * (1 - 0.5 * 0.7**epoch) + rng.gauss(0, 0.003) for epoch in range(epochs))
            start, worker = 1e9 + 3 * index, f"{run + 1} node GPU {run}"
            result = Result(Outcome.OK, curve[-1], curve, "", None, "", 2.5, start, start + 9, worker, "H100")
            candidates.append(
                Candidate(
                    run=run,
                    index=index,
                    genome=tuple(rng.choices(range(255), k=100)),
                    parents=tuple(rng.sample(range(index // 2, index), 2)) if index > 3 else (),
                    operators="crossover" if index > 3 else "random",
                    network=f"{network} GlobalMaxPooling2D Dense {classes}",
                    parameters=20 * sum(width**2 for width in widths),
                    flops=3000 * widths[0] ** 2,
                    result=result,
                )
            )
    winner = max(candidates, key=lambda candidate: candidate.result.fitness)
    guesses = Counter(
        (truth, truth if rng.random() < 0.9 - 0.8 * truth / classes else rng.randrange(classes))
        for truth in range(classes)
        for _ in range(10_000 // classes)
    )
    final = Result(Outcome.OK, test=0.9, confusion=tuple((*cell, n) for cell, n in sorted(guesses.items())))
    return Record(
        make_experiment({"search.runs": runs, "search.evaluations": count, "training.recipe": "modern"}),
        "<net> ::= Dense 10",
        "f" * 64,
        (32, 32, 3),
        tuple(f"class {number}" for number in range(classes)),
        candidates,
        retrainings=[
            Retraining(run=winner.run, index=winner.index, stage=Stage.FINAL, repeat=0, result=final)
        ],
        stage=Stage.DONE,
        winner=winner,
    )


def launch(playwright):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=[*quiet, "--disable-gpu"]
    )


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium on the PATH")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def report(browser, tmp_path):
    """Opens the report of records or files. The page must stay silent and ask for nothing."""
    page, complaints, output = browser.new_page(), [], tmp_path / "report.html"
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: request.url == output.as_uri() or complaints.append(request.url))

    def open_report(*searches):
        paths = [s if isinstance(s, Path) else tmp_path / f"{n}.h5" for n, s in enumerate(searches)]
        for path, search in zip(paths, searches, strict=True):
            if search is not path:
                save(path, search)
        write_report(paths, output)
        page.goto(output.as_uri())
        page.wait_for_selector("[data-drawn]")
        return page

    yield open_report
    page.close()
    assert complaints[:5] == []


def card(page, name):
    return page.locator(f'[data-name="{name}"]').first


def plots(page):
    return page.locator(".chart").evaluate_all("cards => cards.map(card => card.dataset.name)")


def traces(page, name):
    return card(page, name).locator(".plot").evaluate("plot => plot.data")


def points(page, chart, name):
    trace = next(trace for trace in traces(page, chart) if trace.get("name") == name)
    return [(x, y) for x, y in zip(trace["x"], trace["y"], strict=True) if x is not None]


def rows(place):
    return place.locator("tbody tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )


def saved(place):
    with place.page.expect_download() as download:
        place.locator(".save").click()
    return download.value


def texts(download):
    return ["".join(text.itertext()) for text in ElementTree.parse(download.path()).iter(f"{SVG}text")]


def by_hand():
    """Two generations of `ge`, four children each, with one of every kind of ending."""

    def trained(fitness, start, outcome=Outcome.OK, reason=""):
        curve = () if fitness is None else (0.1, fitness)
        timing = {"seconds": 10, "started": 1e9 + start, "ended": 1e9 + start + 10}
        return Result(outcome, fitness, curve, reason, worker="1 node GPU 0", platform="H100", **timing)

    def large(count):
        return Result(Outcome.TOO_LARGE, reason=f"{count:,} parameters, and search.max_parameters is 5,000")

    results = (
        (100, (), trained(0.5, 0)),
        (9000, (), large(9000)),
        (300, (), trained(0.4, 10)),
        (50, (), trained(0.3, 30)),
        (200, (0, 2), trained(0.7, 90_000)),
        (100, (0,), Result(Outcome.OK, 0.5, (0.1, 0.5))),
        (70_000, (3,), large(70_000)),
        (20, (0,), trained(0.9, 90_010, Outcome.STOPPED, "below 0.95 after epoch 2")),
        (400, (4,), trained(None, 90_020, Outcome.FAILED, "out of memory")),
        (500, (4,), None),
    )
    candidates = [
        Candidate(
            run=0,
            index=index,
            genome=(index,),
            parents=parents,
            operators=("random", "mutation", "crossover")[len(parents)],
            network=f"Dense {size}, Dense 2",
            parameters=size,
            flops=1_000_000 // size,
            original=0 if index == 5 else None,
            result=result,
        )
        for index, (size, parents, result) in enumerate(results)
    ]
    experiment = make_experiment({"search.engine": "ge", "ge.population": 4, "search.evaluations": 12})
    populations = {0: [(0, 2, 3, 1), (4, 0, 5, 2)]}
    return Record(experiment, "<net> ::= Dense 2", "f" * 64, (4, 4, 1), ("a", "b"), candidates, populations)


def test_a_running_search_shows_what_it_has_found(report):
    page = report(by_hand())
    assert "searching" in page.inner_text("h1") and "9 of 12" in page.inner_text(".tiles")
    assert points(page, "fitness", "Best") == [(1, 0.5), (5, 0.7), (10, 0.7)]
    assert points(page, "fitness", "Stopped early") == [(8, 0.9)]
    assert points(page, "fitness", "Population mean") == [(4, pytest.approx(0.4)), (8, pytest.approx(0.525))]
    assert points(page, "size", "Pareto front") == [(50, 0.3), (100, 0.5), (200, 0.7)]
    page.get_by_role("button", name="FLOPs").first.click()
    assert points(page, "size", "Pareto front") == [(3333, 0.4), (5000, 0.7)]
    assert card(page, "network").inner_text().startswith("Best so far run 0, index 4")
    assert rows(card(page, "lineage")) == [
        ["4", "70.00%", "200", "crossover from 0 and 2"],
        ["0", "50.00%", "100", "random"],
    ]
    assert points(page, "ancestry", "Other ancestors") == [(2, 0.4)]
    assert points(page, "curves", "Index 4") == [(1, 0.1), (2, 0.7)]
    assert "confusion" not in plots(page)


def test_failures_are_grouped_and_an_interruption_is_no_idle_time(report):
    page = report(by_hand())
    assert rows(card(page, "causes")) == [
        ["2", "Too large", "9,000 parameters, and search.max_parameters is 5,000"],
        ["1", "Failed", "out of memory"],
    ]
    (bars,) = traces(page, "outcomes")
    endings = {"Finished": 4, "Stopped early": 1, "Repeat": 1, "Failed": 1, "Too large": 2, "Pending": 1}
    assert dict(zip(bars["y"], bars["x"], strict=True)) == endings
    assert rows(card(page, "workers")) == [["1 node GPU 0", "6", "86%"]]  # 60 of 70 seconds
    (busy,) = traces(page, "usage")
    assert [busy["y"][int(second / busy["dx"])] for second in (5, 15, 25, 35, 65)] == [1, 1, 0, 1, 1]


def test_the_table_sorts_filters_and_follows_a_click_on_a_dot(report):
    page = report(by_hand())
    table = page.locator(".candidates")

    def indices():
        return "".join(row[1] for row in rows(table))

    assert indices() == "7405231689"
    table.get_by_role("button", name="Fitness").click()
    assert indices() == "3205471689"  # those without one stay last
    table.get_by_role("button", name="Parameters").click()
    assert indices() == "7305428916"
    table.locator("input").fill("TOO_L")
    assert indices() == "16"
    page.evaluate("scrollTo(0, 0)")
    card(page, "fitness").locator(".point").nth(1).click(force=True)
    page.wait_for_function("() => document.querySelector('.candidates input').value === '0:2'")
    assert indices() == "2"


def test_a_saved_plot_is_the_view_that_is_shown(report):
    record = by_hand()
    record.candidates[3].result = Result(Outcome.OK, 0.01)
    plot = card(report(record), "fitness")
    assert "20%" in texts(saved(plot))
    plot.get_by_role("button", name="Upper half").click()
    assert {"20%", "50%", "90%"} & set(texts(saved(plot))) == {"50%", "90%"}


def test_the_largest_float_as_a_penalty_stops_no_plot(report):
    record = replace(by_hand(), image=(), class_names=(), fingerprint="the function f")
    record.candidates[0].result = Result(Outcome.OK, -sys.float_info.max)
    record.candidates[2].result = Result(Outcome.FAILED, reason="ValueError")
    page = report(record)
    assert plots(page) == ["fitness", "ancestry", "curves", "outcomes", "usage"]
    assert [row[1] for row in rows(card(page, "lineage"))] == ["0.7", "-1.79769e+308"]


def test_a_search_without_results_has_its_settings(report):
    record = by_hand()
    for candidates in [], [replace(record.candidates[0], result=None)]:
        page = report(replace(record, candidates=candidates, populations={}))
        assert page.inner_text("p.notice") == "No candidate has finished yet."
        assert 'engine = "ge"' in card(page, "experiment.toml").inner_text()


def test_format_1_opens_without_a_confusion_matrix(report):
    page = report(FORMAT_1)
    assert {"fitness", "size", "curves", "usage"} <= set(plots(page))
    assert "this checkpoint holds none" in page.inner_text("main")
    assert f"{load(FORMAT_1).retrainings[-1].result.test:.2%}" in card(page, "test").inner_text()


def test_every_figure_saves_as_vectors_and_names_stay_text(report):
    record, markup = made_up(12, runs=2, classes=len(AWKWARD) + 1), "</script><i>%{y}</i>{{ 1 }}"
    failed = next(candidate for candidate in record.candidates if candidate is not record.winner)
    failed.result = replace(failed.result, outcome=Outcome.FAILED, fitness=None, reason=markup, worker=markup)
    page = report(replace(record, class_names=(*AWKWARD, "bell\a"), grammar=f"\n</pre>{markup}"))
    assert page.locator("main img, main a, main b, main i").count() == 0
    assert rows(card(page, "causes")) == [["1", "Failed", markup]]
    assert markup in card(page, "workers").inner_text()
    assert saved(card(page, "grammar.bnf")).path().read_text() == f"\n</pre>{markup}"
    page.fill(".candidates input", "failed")
    assert page.inner_text(".reason") == markup
    labels = [*AWKWARD, r"bell\x07"]
    for ticks in ".xtick text", ".ytick text":
        assert card(page, "confusion").locator(ticks).all_text_contents() == labels
    assert plots(page) == ["fitness", "size", "ancestry", "curves", "confusion", "outcomes", "usage"]
    # Each only once, since Chromium drops a page's eleventh download in a second.
    downloads = {name: saved(card(page, name)) for name in (*plots(page), "network")}
    assert (words := texts(downloads["confusion"])).count("twin") == 4 and set(labels) <= set(words)
    for name, download in downloads.items():
        tags = {element.tag for element in ElementTree.parse(download.path()).iter()}
        assert download.suggested_filename == f"{name}.svg"
        assert {f"{SVG}path", f"{SVG}text"} <= tags and f"{SVG}image" not in tags


def test_the_drawing_folds_repeats_and_keeps_its_boxes_apart(report):
    record = made_up(4)
    wide = " ".join(f"Conv2D {filters} 1x1" for filters in range(20, 50))
    record.winner.network = (
        f"Conv2D 8 3x3 relu Repeat 50 {BLOCK} End Parallel concat Conv2D 5 1x1 Branch Branch "
        f"Residual {wide} End End MaxPooling2D 2x2 Dense 10"
    )
    drawing = card(report(record), "network")
    words = texts(saved(drawing))
    shapes = [word.replace("\u00d7", " ") for word in words if "\u00d7" in word]
    assert shapes[:4] == ["32 32 3", "30 30 8", "30 30 8", "30 30 8"] and "50 times" in words
    assert shapes[-2:] == ["30 30 62", "15 15 62"]
    boxes = drawing.locator(".box-piece, .slim-piece").evaluate_all(
        "all => all.map(g => g.getBoundingClientRect())"
    )
    assert len(boxes) == 2 + 5 + 1 + 30 + 2 + 2
    assert not any(
        a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
        for a, b in combinations(boxes, 2)
    )
    assert float(drawing.locator("svg").get_attribute("width")) < 1350


def test_of_a_thousand_classes_the_worst_are_shown(report):
    names = tuple(map(str, range(1000)))
    cells = [cell for n in range(1000) for cell in ((n, n, 1 if n >= 960 else 9), (n, (n + 1) % 1000, 1))]
    record = made_up(4)
    record.retrainings[0].result = Result(Outcome.OK, test=0.9, confusion=tuple(cells))
    matrix = card(report(replace(record, class_names=names)), "confusion")
    assert matrix.locator(".xtick text").all_text_contents() == [*names[960:], "any other"]
    assert traces(matrix.page, "confusion")[0]["hovertext"][-1].startswith("999 taken for <i>any other")


def test_ten_thousand_candidates_leave_the_page_light(report):
    record = made_up(1000, runs=10, classes=100)
    page = report(record)
    assert card(page, "confusion").locator(".ytick text").count() == 100
    assert page.evaluate("document.querySelectorAll('*').length") < 30_000
    table = page.locator(".candidates")
    assert rows(table)[0][:2] == [str(record.winner.run), str(record.winner.index)]
    table.get_by_role("button", name="Index").click()
    table.get_by_role("button", name="Next").click()
    assert table.locator("output").inner_text() == "21 to 40 of 10,000" and rows(table)[0][:2] == ["0", "2"]


def test_engines_compare_under_a_fitness_function_and_the_saved_files_repeat_a_search(report, tmp_path):
    def letters(tokens):
        return -1e12 * (1 + sum(ours != theirs for ours, theirs in zip(tokens, "gecnn", strict=True)))

    grammar = tmp_path / "word.bnf"
    grammar.write_text("<word> ::= <l> <l> <l> <l> <l>\n<l> ::= c | e | g | n")
    settings = {"search.grammar": grammar, "search.evaluations": 30, "search.runs": 2, "ge.population": 6}
    paths = {"ge": tmp_path / "<b>a&%{x}" / "checkpoint.h5", "random": tmp_path / "random" / "checkpoint.h5"}
    ge, _ = (
        gecnn.evolve(None, settings | {"search.engine": engine}, fitness=letters, checkpoint=path, quiet=True)
        for engine, path in paths.items()
    )
    page = report(*paths.values(), paths["ge"])
    assert card(page, "comparison").locator(".legendtext").all_text_contents() == ["<b>a&%{x} (ge)", "random"]
    bests = [max(c.result.fitness for c in ge.candidates if c.run == run) for run in (0, 1)]
    assert points(page, "comparison", "&lt;b&gt;a&amp;&#37;{x} (ge)")[-1] == (30, sum(bests) / 2)
    side_by_side = rows(card(page, "side-by-side"))
    assert side_by_side[-1] == ["search.engine", "ge", "random"] and side_by_side[1][1] == f"{max(bests):.6g}"
    assert not {"size", "fronts", "curves"} & set(plots(page)) and page.locator("p.notice").count() == 0
    for name in "experiment.toml", "grammar.bnf":
        download = saved(card(page, name))
        assert download.suggested_filename == name
        download.save_as(tmp_path / "again" / name)
    again = gecnn.evolve(tmp_path / "again" / "experiment.toml", fitness=letters, checkpoint=None, quiet=True)
    assert [c.genome for c in again.candidates] == [c.genome for c in ge.candidates]


def test_searches_of_other_data_are_said_not_to_compare(report):
    page = report(by_hand(), FORMAT_1, replace(by_hand(), candidates=[], populations={}))
    assert "do not compare" in page.locator("p.notice").first.inner_text()
    assert points(page, "fronts", "0 (ge)") == [(50, 0.3), (100, 0.5), (200, 0.7)]
    page.get_by_role("button", name="Trainings").first.click()
    assert points(page, "comparison", "0 (ge)") == [(1, 0.5), (4, 0.7), (6, 0.7)]


def test_the_count_at_which_hours_ended_takes_their_place(tmp_path):
    given = {"search.hours": 2, "search.evaluations": None, "search.grammar": "mobile", "search.seed": 7}
    given["training.recipe"] = "modern"
    given |= {"search.start": ['"\u732b"'], "training.learning_rate": 1e-5, "search.max_flops": 10**8}
    experiment = make_experiment(given)
    (tmp_path / "again.toml").write_text(experiment_file(replace(by_hand(), experiment=experiment, cutoff=9)))
    changes = {"search.hours": None, "search.evaluations": 9, "search.grammar": "grammar.bnf"}
    assert load_experiment(str(tmp_path / "again.toml")).settings() == experiment.settings() | changes


def test_the_command_writes_its_page_without_torch(tmp_path):
    shutil.copy(FORMAT_1, tmp_path / "checkpoint.h5")
    done = command("report", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "gecnn.report" in done.stderr and "torch" not in done.stderr
    assert (tmp_path / "report.html").read_text().startswith("<!doctype html>")


def test_no_file_but_a_report_is_overwritten(tmp_path):
    path = tmp_path / "checkpoint.h5"
    save(path, by_hand())
    (tmp_path / "link.html").symlink_to(path)
    before = path.read_bytes()
    (tmp_path / "experiment.toml").write_text("[search]")
    (tmp_path / "mine.html").write_text("<!doctype html><title>Mine</title>")
    for _ in range(2):  # a report replaces a report
        write_report([path], tmp_path / "report.html")
    for output in (
        "experiment.toml",
        "mine.html",
        "link.html",
        "checkpoint.h5.bak",
        "checkpoint.h5.files/weights",
    ):
        with pytest.raises(gecnn.InputError, match="would overwrite"):
            write_report([path], tmp_path / output)
    with pytest.raises(gecnn.InputError, match="not a plain file"):
        write_report([path], tmp_path)
    assert "would overwrite" in refused("report", "--output", "checkpoint.h5", cwd=tmp_path)
    assert path.read_bytes() == before
