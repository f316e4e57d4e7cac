"""The commands that create a study: select samples to label, tune, and add workers."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import slamtune
from slamtune.checks import InputError
from slamtune.cli import arguments, inputs
from slamtune.cli.options import DATA_OPTIONS, LABELING_OPTIONS, RESULT_OPTIONS, TUNE_OPTIONS
from slamtune.terminal import print_message

Input = Annotated[Path, Argument(help="An image directory, a table with --label, or an .npz file with x and y.")]
# The arguments of `tune` that need a syntax of their own on the command line: a parser and a help text.
PARSED_OPTIONS = {
    "algorithm": (arguments.parse_algorithms, "Learner to search: auto, fixmatch, mixmatch, random-forest, ..."),
    "model": (arguments.parse_models, "Model: cnn, mlp, wrn-28-2, timm:NAME, hf:NAME, tfidf or package:function."),
    "space": (arguments.parse_search_space, "Hyperparameter to search: NAME=VALUE, NAME=A,B,C or NAME=LOW:HIGH[:log]."),
    "augment": (arguments.parse_augmentations, "One of flip, flip_vertical, quarter_turns, colour and no_lighting."),
}
STUDY_OPTIONS = TUNE_OPTIONS | {
    name: Annotated[list[str] | None, Option(help=f"{text} Repeatable.", metavar="<str>")]
    for name, (_, text) in PARSED_OPTIONS.items()
}
JOIN_OPTIONS = RESULT_OPTIONS | {
    "storage": Annotated[str | None, Option(help="The study's database URL. [default: $SLAMTUNE_STORAGE]")],
    "workers": Annotated[int | None, Option(help="Number of worker processes on this host.")],
    "device": TUNE_OPTIONS["device"],
}


@arguments.add_options(LABELING_OPTIONS)
def to_label(
    input: Input,
    n: Annotated[int, Option("-n", "--count", help="Number of samples to select.")] = 20,
    out: Annotated[Path, Option(help="Labeling file (CSV) to append to. Its labels are read too.")] = Path("todo.csv"),
    study: Annotated[str | None, Option(help="A study of this data, to use its model's uncertainty.")] = None,
    **options: Any,
) -> None:
    """Select the next samples to label (active learning).

    They are appended to a labeling file. Fill in its column label, and pass it to slamtune tune with --labels.
    """
    from slamtune.data.ids.labels import SKIP
    from slamtune.data.images.paths import CONTACT_SHEET_SUFFIX
    from slamtune.encoders.defaults import DEFAULT_RESOLUTION
    from slamtune.labeling.labeling_file import LabelingFile
    from slamtune.labeling.sheet import write_sheet
    from slamtune.storage.files import check_replaceable
    from slamtune.storage.locks import acquire_lock

    if out.resolve() == input.resolve():
        raise InputError(f"--out {out} is the input file itself. Choose another path.")
    labeling_file = LabelingFile(out, inputs.get_labels_encoding(options))
    sheet_path = out.with_suffix(CONTACT_SHEET_SUFFIX)
    with acquire_lock(out):  # a concurrent command must see the rows that this one selects
        entries = labeling_file.read_entries()
        check_replaceable(sheet_path)
        data = inputs.load_data(input, options | {"labels": options["labels"] or entries}, labeled=False)
        cells = data.load_cells()
        pending = list(labeling_file.find_pending_rows(data, cells).values())
        n = min(n, max(1, len(data.unlabeled) - len(data.skipped) - len(pending)))
        if study is None:
            rows = slamtune.to_label(data, n, pending=pending, device=options["device"])
        else:
            rows = arguments.load_result(study, options).to_label(n, data, pending=pending)
        labeling_file.append_rows(data, rows, cells)
        print_message(f"Added {n:,} rows to {out}" + (f", after {len(pending):,} that are empty." if pending else "."))
        if data.preprocessor.kind == "images":
            rows_by_line = labeling_file.find_pending_rows(data, cells)
            write_sheet(sheet_path, data.with_resolution(DEFAULT_RESOLUTION), rows_by_line)
            print_message(f"{sheet_path} shows the images, each with its line number in that file.")
    print_message(f"Fill in the column label, or write {SKIP} there, and then run slamtune tune with --labels {out}.")


@arguments.add_options(STUDY_OPTIONS | DATA_OPTIONS)
def tune(input: Input, **options: Any) -> None:
    """Search learners and hyperparameters for the best classifier."""
    options |= {name: parse(options[name]) for name, (parse, _) in PARSED_OPTIONS.items()}
    result = slamtune.tune(inputs.load_data(input, options), **arguments.select_options(options, *STUDY_OPTIONS))
    print_message(f"To use it: slamtune predict {options['directory'] or result.directory} INPUT")


@arguments.add_options(JOIN_OPTIONS | DATA_OPTIONS)
def worker(input: Input, **options: Any) -> None:
    """Run trials of a study that was started elsewhere.

    The input must be the same data as the study's.
    """
    options["model"] = arguments.import_object(options["model"])
    slamtune.join(inputs.load_data(input, options), **{name: options[name] for name in JOIN_OPTIONS})
