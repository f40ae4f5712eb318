import pytest

from gecnn.errors import InputError
from gecnn.experiment import load_experiment, make_experiment, override, parse_assignments


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_the_papers_presets_follow_its_protocol(name):
    experiment = load_experiment(name)
    search, training, final = experiment.search, experiment.training, experiment.final
    assert (experiment.data.name, search.engine, search.runs, search.evaluations) == (name, "ge", 5, 1000)
    assert tuple(training.model_dump().values()) == (50, 128, 0.001, False)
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
        ("training.epochs=0", "training.epochs cannot be '0': it should be greater than or equal to 1"),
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
