"""The command line. Each command's module is imported on use, so that the short ones start quickly."""

import errno
import gc
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gecnn import __version__
from gecnn.cluster import launcher
from gecnn.cluster.signals import StopSignal
from gecnn.errors import GecnnError, InputError
from gecnn.runner.output import discard_output

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

# Under a launcher, each rank runs these by itself.
NON_MPI_COMMANDS = {"status", "history", "decode", "data", "check", "report", "predict", "evaluate"}
CHECKPOINT = Path("checkpoint.h5")
Stored = Annotated[Path, Argument(help="The search's HDF5 file.")]
Checkpoint = Annotated[Path, Option(help="The search's HDF5 file, resumed if it exists.")]
Model = Annotated[
    Path, Argument(metavar="MODEL_DIR", help="A folder that `export` or `train --output` wrote.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
DATA = "mnist, fashion-mnist, cifar10, cifar100, or your own folder, CSV, .npz or HDF5 file."
GRAMMAR = "general, modern, mobile, paper or a BNF file."
Data = Annotated[str | None, Option(metavar="NAME|PATH", help=DATA)]
Label = Annotated[str | None, Option(metavar="COLUMN", help="The labels' column, by name or number.")]
Split = Annotated[str | None, Option(metavar="COLUMN", help="The column that gives the splits, or none.")]
Group = Annotated[
    str | None, Option(metavar="COLUMN", help="A column whose equal values stay in one split, or none.")
]
ImageSize = Annotated[int | None, Option(help="The longer side to which your own images are resized.")]
Recipe = Annotated[str | None, Option(metavar="paper|modern", help="How networks are trained.")]
Image = Annotated[str, Option("--input", help="Height, width and channels.")]
Classes = Annotated[int, Option(min=1, max=999_999, help="Units of the last Dense layer.")]
DataDir = Annotated[
    str | None,
    Option(envvar="GECNN_DATA", metavar="DIR", help="Where data sets are kept; ./data unless given."),
]
Epochs = Annotated[float | None, Option(help="Epochs for each candidate.")]
Seed = Annotated[int | None, Option(help="One seed gives one history.")]
Device = Annotated[
    str | None, Option(metavar="auto|cpu|cuda", help="auto, the default, takes GPUs if there are any.")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="TABLE.KEY=VALUE", help="Any setting; may be repeated.")
]
TABLES = {
    "search": ("grammar", "engine", "evaluations", "hours", "runs", "seed"),
    "data": ("name", "image_size", "label", "split", "group"),
    "training": ("recipe", "epochs"),
    "final": ("retrain",),
    "cluster": ("device", "data_dir"),
}


def _settings(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    from gecnn.config.loading import parse_assignments

    named = {f"{table}.{key}": options.get(key) for table, keys in TABLES.items() for key in keys}
    return {name: value for name, value in named.items() if value is not None} | parse_assignments(
        assignments or ()
    )


def _listen() -> StopSignal:
    """Before any slow import: until then, a scheduler's warning would kill the rank."""
    stop = StopSignal()
    stop.listen()
    return stop


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context, version: Annotated[bool, Option("--version", help="Print it.")] = False
) -> None:
    """Evolve convolutional networks from a BNF grammar."""
    if not context.invoked_subcommand:
        print(f"gecnn {__version__}" if version else context.get_help())


@app.command()
def evolve(
    experiment: Annotated[
        str | None, Argument(help="quick, cifar10-modern, mnist-modern, cifar10, mnist or a TOML file.")
    ] = None,
    data: Data = None,
    label: Label = None,
    split: Split = None,
    group: Group = None,
    image_size: ImageSize = None,
    data_dir: DataDir = None,
    grammar: Annotated[str | None, Option(metavar="NAME|PATH", help=GRAMMAR)] = None,
    recipe: Recipe = None,
    engine: Annotated[str | None, Option(metavar="ge|tree|random", help="ge is the paper's.")] = None,
    evaluations: Annotated[
        int | None, Option(help="Candidates in each run; a higher number extends.")
    ] = None,
    hours: Annotated[float | None, Option(help="A budget in time, final trainings included.")] = None,
    epochs: Epochs = None,
    runs: Annotated[int | None, Option(help="Independent runs that share the workers.")] = None,
    retrain: Annotated[int | None, Option(help="Final trainings of the winner; 0 skips them.")] = None,
    seed: Seed = None,
    device: Device = None,
    checkpoint: Checkpoint = CHECKPOINT,
    assignments: Assignments = None,
) -> None:
    """Start or resume a search, alone or under mpirun or srun."""
    options, stop = {"name": data, **locals()}, _listen()
    from gecnn.commands.evolve import run

    run(experiment, _settings(**options), checkpoint, stop)


@app.command()
def status(checkpoint: Stored = CHECKPOINT, as_json: Json = False) -> None:
    """Show progress, the best networks, failures and test results. Safe during a search."""
    from gecnn.commands.status import run

    run(checkpoint, as_json)


@app.command()
def history(checkpoint: Stored = CHECKPOINT, as_json: Json = False) -> None:
    """Print one row per candidate, as CSV or JSON lines."""
    from gecnn.commands.history import run

    run(checkpoint, as_json)


@app.command()
def decode(
    grammar: Annotated[str, Argument(help=GRAMMAR)],
    genome: Annotated[
        list[str] | None, Argument(help="Integers; without any, one genome a line from stdin.")
    ] = None,
    image: Image = "32x32x3",
    classes: Classes = 10,
    as_json: Json = False,
) -> None:
    """Show the network that a genome stands for."""
    from gecnn.commands.decode import run

    run(grammar, genome or [], image, classes, as_json)


@app.command()
def check(
    grammar: Annotated[str, Argument(help=GRAMMAR)],
    image: Image = "32x32x3",
    classes: Classes = 10,
    as_json: Json = False,
) -> None:
    """Find a grammar's errors, and describe the networks that it holds."""
    from gecnn.commands.check import run

    run(grammar, image, classes, as_json)


@app.command()
def report(
    checkpoints: Annotated[
        list[Path] | None, Argument(help="One search's HDF5 file, or several to compare.")
    ] = None,
    output: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
) -> None:
    """Write a page about a search that works offline. Safe during a search."""
    from gecnn.commands.report import run

    run(checkpoints or [CHECKPOINT], output)


@app.command()
def train(
    network: Annotated[list[str], Argument(help="Its text, as in 'Conv2D 32 3x3 relu, Dense 10'.")],
    data: Data = None,
    label: Label = None,
    split: Split = None,
    group: Group = None,
    image_size: ImageSize = None,
    data_dir: DataDir = None,
    recipe: Recipe = None,
    epochs: Epochs = None,
    seed: Seed = None,
    device: Device = None,
    output: Annotated[
        Path | None, Option(metavar="DIR", help="Write the model here, as `export` does.")
    ] = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Train one network, and print its validation and test accuracy."""
    options, stop = {"name": data, **locals()}, _listen()
    from gecnn.commands.train import run

    run(" ".join(network), _settings(**options), output, as_json, stop)


@app.command()
def export(
    checkpoint: Stored = CHECKPOINT,
    output: Annotated[Path, Option(help="The folder to write.")] = Path("model"),
    candidate: Annotated[
        str | None, Option(metavar="RUN:INDEX", help="Another network than the winner; it is trained first.")
    ] = None,
    epochs: Annotated[
        float | None, Option(help="Train it anew for so many, not the final trainings'.")
    ] = None,
    data: Annotated[str | None, Option(metavar="PATH", help="Where your images are, if they moved.")] = None,
    label: Label = None,
    split: Split = None,
    group: Group = None,
    data_dir: DataDir = None,
    device: Device = None,
) -> None:
    """Write the winner as model.py, safetensors weights and ONNX, with its preprocessing and classes."""
    stop = _listen()
    from gecnn.commands.export import run

    settings = _settings(
        None, name=data, label=label, split=split, group=group, data_dir=data_dir, device=device
    )
    run(checkpoint, output, candidate, settings | ({} if epochs is None else {"final.epochs": epochs}), stop)


@app.command()
def predict(
    model: Model,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, folders, tables or arrays.")],
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column for each class.")] = False,
    label: Label = None,
    split: Split = None,
    group: Group = None,
    assignments: Assignments = None,
) -> None:
    """Label images, as CSV: path, label, confidence."""
    options = dict(locals())
    from gecnn.commands.predict import run

    run(model, inputs, _settings(**options), probabilities)


@app.command()
def evaluate(
    model: Model,
    source: Annotated[str, Argument(metavar="DATA", help=DATA)],
    label: Label = None,
    split: Split = None,
    group: Group = None,
    data_dir: DataDir = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Score a model on a data set's given test split, or else on all of it."""
    options = dict(locals())
    from gecnn.commands.evaluate import run

    run(model, source, _settings(**options), as_json)


@app.command("data")
def fetch(
    name: Annotated[str, Argument(metavar="NAME|PATH", help=DATA)],
    label: Label = None,
    split: Split = None,
    group: Group = None,
    image_size: ImageSize = None,
    data_dir: DataDir = None,
    assignments: Assignments = None,
    as_json: Json = False,
    as_list: Annotated[
        bool, Option("--list", help="Print each image's label and split as CSV, also from a checkpoint.")
    ] = False,
) -> None:
    """Fetch and prepare a data set, and show what was understood."""
    options = dict(locals())
    from gecnn.commands.data import run

    run(_settings(**options), as_json, as_list)


@app.command()
def doctor(data_dir: DataDir = None, device: Device = None, checkpoint: Checkpoint = CHECKPOINT) -> None:
    """Check MPI, each rank's GPU and the folders, alone or under the launcher of a search."""
    stop = _listen()
    from gecnn.commands.doctor import run

    run(_settings(None, data_dir=data_dir, device=device), checkpoint, stop)


def main() -> None:
    gc.set_threshold(100_000)  # the usual 700 would spend a fifth of an export on collecting
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            status = app(standalone_mode=False)
            sys.stdout.flush()
            sys.exit(status)
        except BrokenPipeError:  # the reader has all that it wants
            sys.exit(1)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise GecnnError(f"cannot write {error.filename or 'the output'}: {error.strerror}") from error
        except typer.TyperException as error:
            raise InputError(f"{error.format_message()} `gecnn --help` lists the commands.") from error
    except GecnnError as error:
        # One rank speaks for all. Were the others to fail too, the launcher might kill it first.
        if launcher.rank_from_environment()[2] == 0 or NON_MPI_COMMANDS.intersection(sys.argv[1:2]):
            print(f"gecnn: {error}", file=sys.stderr)
            sys.exit(error.status)
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            discard_output()
        gc.freeze()  # spares the last collection
        # Python drops its handlers as it exits, and a scheduler's warning would then kill the rank.
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
