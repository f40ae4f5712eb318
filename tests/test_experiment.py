import pytest

from gecnn.config.experiment import make_experiment, override
from gecnn.config.loading import load_experiment, parse_assignments
from gecnn.errors import InputError


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_the_papers_presets_follow_its_protocol(name):
    experiment = load_experiment(name)
    search, training, final = experiment.search, experiment.training, experiment.final
    assert (experiment.data.name, search.engine, search.runs, search.evaluations) == (name, "ge", 5, 1000)
    assert (training.recipe, training.epochs, training.batch_size) == ("paper", 50, 128)
    assert (training.learning_rate, training.early_stopping) == (0.001, False)
    assert tuple(experiment.ge.model_dump().values()) == (20, 0.8, 0.1, 0.1, 0.1)
    assert (final.finalists, final.retrain, experiment.final_epochs) == (1, 30, 500)


def test_a_file_finds_its_grammar_beside_itself(tmp_path):
    (tmp_path / "mine.bnf").touch()
    (tmp_path / "mine.toml").write_bytes(b"\xef\xbb\xbf[Search]\r\ngrammar = 'mine.bnf'\r\nEngine = 'GE'\r\n")
    search = load_experiment(str(tmp_path / "mine.toml")).search
    assert (search.grammar, search.engine) == (str(tmp_path / "mine.bnf"), "ge")


def test_set_takes_values_as_people_type_them():
    typed = [
        "search.max_flops=2e6",
        "training.early_stopping = False",
        "final.epochs=none",
        "search.start=['a b']",
    ]
    experiment = make_experiment(parse_assignments(typed))
    assert (experiment.search.max_flops, experiment.training.early_stopping) == (2_000_000, False)
    assert (experiment.final.epochs, experiment.search.start) == (None, ("a b",))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("search.evaluatons=5", "did you mean search.evaluations"),
        ("seed=5", "did you mean search.seed"),
        ("training.epochs=0", "training.epochs cannot be '0': it should be greater than or equal to 0.001"),
        ("search.engine=tre", "'ge', 'tree' or 'random'"),
        ("training.learning_rate=nan", "finite"),
        ("training.epochs", "needs TABLE.KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        make_experiment(parse_assignments([assignment]))


def test_a_misspelt_preset_is_named():
    with pytest.raises(InputError, match="did you mean cifar10"):
        load_experiment("cifar-10")


def test_an_empty_file_is_refused(tmp_path):
    (tmp_path / "empty.toml").touch()
    with pytest.raises(InputError, match="holds no settings"):
        load_experiment(str(tmp_path / "empty.toml"))


@pytest.mark.parametrize(
    ("value", "entries"),
    [(None, ()), ("Dense 1", ("Dense 1",)), ([1, 2], ("[1, 2]",)), ([[3], "x"], ("[3]", "x"))],
)
def test_start_takes_one_entry_or_several(value, entries):
    assert make_experiment({"search.start": value}).search.start == entries


def test_true_is_not_a_number():
    with pytest.raises(InputError, match="retrain cannot be True: it should be a number"):
        make_experiment({"final.retrain": True})


def test_more_epochs_do_not_leave_the_final_trainings_shorter_than_the_candidates():
    assert override(load_experiment("quick"), {"training.epochs": 50}).final_epochs == 50


@pytest.mark.parametrize(
    ("assignment", "ending"),
    [
        ("epoch=3", "did you mean training.epochs or final.epochs?"),
        ("trainig.epochs=3", "did you mean training.epochs?"),
        ("training.lr=0.1", "did you mean training.learning_rate?"),
        ("search.populaton=3", "did you mean ge.population?"),
        ("ge.zzz=1", "[ge] has population, crossover, mutation, prune, duplication"),
        ("search.rungs=[0.5, 0.1, 1]", "it should list numbers that rise"),
        ("search.rungs=0.1", "its last share should be 1, a full evaluation"),
        ("zzz=1", "the tables are data, search, ge, training, final, cluster"),
        ("cluster.device=GPU", "did you mean cuda?"),
        ("data.image_size=5000", "its range is 1 to 1,024"),
        ("ge.mutation=10%", "a number, such as 0.5; its range is 0 to 1"),
        ("search.grammar=", "it should not be empty"),
        pytest.param(f"search.start=[{'9' * 5000}]", "is not a valid list or quoted text", id="digits"),
    ],
)
def test_a_bad_setting_comes_with_what_would_be_right(assignment, ending):
    with pytest.raises(InputError) as caught:
        make_experiment(parse_assignments([assignment]))
    assert str(caught.value).endswith(ending) and len(str(caught.value)) < 300


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("engine = ge\n", "line 2.*engine = ge; text goes in quotes"),
        ("engine = \u201cge\u201d", "quotes must be straight"),
        ('grammar = "C:\\Users\\g.bnf"', "single quotes"),
        ("[data]\nname = ''", "data.name cannot be '': it should not be empty"),
        ("hours = 0,5", "write numbers as in 0.5"),
        ("runs = 2\nRuns = 3", "search.Runs is set twice"),
        ("runs = 0\nsed = 1\nparallel = -1", "(?s)mean search.seed.*runs cannot be 0.*parallel cannot be -1"),
        pytest.param("seed = " + "9" * 5000, "too many digits", id="digits"),
        pytest.param("start = " + "[" * 5000, "nested too deeply", id="nesting"),
    ],
)
def test_a_slip_in_a_file_is_explained(tmp_path, lines, message):
    (tmp_path / "mine.toml").write_text(f"[search]\n{lines}", encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_experiment(str(tmp_path / "mine.toml"))
