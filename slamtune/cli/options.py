"""The options that several commands share, as annotated types by name."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

from typer import Option

from slamtune.config.arguments import TuneArguments, get_descriptions

CustomModel = Annotated[str | None, Option(help="The study's custom model function, as package:function.")]
Round = Annotated[int | None, Option(help="Labeling round, counted from 1. [default: the last one with a model]")]

SCALAR_TYPES = {"int": int, "float": float, "bool": bool, "str": str}
FLAGS = {"directory": ["--out"], "n_trials": ["--trials", "--n-trials"], "frozen": ["--frozen/--fine-tune"]}
# Each argument of `tune` whose first type is a scalar, with the help text of the Python API.
TUNE_OPTIONS = {
    field.name: Annotated[kind | None, Option(*FLAGS.get(field.name, []), help=get_descriptions().get(field.name))]
    for field in fields(TuneArguments)
    if (kind := SCALAR_TYPES.get(str(field.type).split()[0]))
}
STORE_OPTIONS = {
    "name": Annotated[str | None, Option(help="The study's name, unless it is the only one in the storage.")],
    "artifacts": Annotated[str | None, Option(help="Directory or s3://bucket of the weights. [default: the study's]")],
}
RESULT_OPTIONS = {"model": CustomModel, **STORE_OPTIONS}
ROUND_OPTIONS = {"round": Round, **RESULT_OPTIONS}
DIALECT_OPTIONS = {
    "decimal": Annotated[str | None, Option(help="Decimal separator of a table, if its numbers are ambiguous.")],
    "date_order": Annotated[str | None, Option(help="Order of a table's dates, if ambiguous: dmy, mdy or ymd.")],
    "encoding": Annotated[str | None, Option(help="Text encoding of a table. [default: utf-8]")],
    "sheet": Annotated[str | None, Option(help="Sheet of an Excel file. [default: the first]")],
}
PREDICTION_OPTIONS = {**ROUND_OPTIONS, "device": TUNE_OPTIONS["device"], **DIALECT_OPTIONS}
DATA_OPTIONS = {
    "label": Annotated[str | None, Option(help="Label column of a table. An empty cell is unlabeled.")],
    "labels": Annotated[Path | None, Option(help="File with the columns id and label, to add or correct labels.")],
    "labels_encoding": Annotated[str | None, Option(help="Text encoding of --labels. [default: --encoding]")],
    "id": Annotated[str | None, Option(help="ID column of a table. [default: a column named like an ID]")],
    "unlabeled": Annotated[str | None, Option(help="Label value that marks unlabeled rows, such as -1; or 'none'.")],
    "kind": Annotated[str | None, Option(help="'signals' if an .npz file's x is (N, channels, length).")],
    "ignore": Annotated[list[str] | None, Option(help="Column to exclude. Repeatable.", metavar="<str>")],
    "categorical": Annotated[list[str] | None, Option(help="Categorical column. Repeatable.", metavar="<str>")],
    "text": Annotated[list[str] | None, Option(help="Free-text column. Repeatable.", metavar="<str>")],
    "images": Annotated[str | None, Option(help="Column of image paths or encoded images.")],
    "layout": Annotated[str | None, Option(help="Image directory: classes (a subdirectory each), flat or auto.")],
    "image_size": Annotated[int | None, Option(help="Side length in pixels to resize images to.")],
    "case_sensitive": Annotated[bool | None, Option("--case-sensitive", help="Treat Cat and cat as different.")],
    **DIALECT_OPTIONS,
}
LABELING_OPTIONS = {**RESULT_OPTIONS, "device": TUNE_OPTIONS["device"], **DATA_OPTIONS}
