"""The commands that use a study's result."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import slamtune
from slamtune.checks import InputError
from slamtune.cli import arguments, display, inputs
from slamtune.cli.options import DATA_OPTIONS, LABELING_OPTIONS, PREDICTION_OPTIONS, ROUND_OPTIONS, STORE_OPTIONS
from slamtune.terminal import print_message

Study = Annotated[str, Argument(help="Study directory or storage URL.")]
TrainingData = Annotated[Path, Argument(help="The study's training data, as given to slamtune tune.")]
OptionalStudy = Annotated[str | None, Argument(help="Study directory or storage URL. [default: $SLAMTUNE_STORAGE]")]


@arguments.add_options(PREDICTION_OPTIONS | {"id": DATA_OPTIONS["id"]})
def predict(
    study: Study,
    input: Annotated[Path, Argument(help="An image, image directory, table, .npy, .npz or .txt file.")],
    probabilities: Annotated[bool, Option("--probabilities", help="Add a probability column for each class.")] = False,
    ensemble: Annotated[int | None, Option(help="Average this many of the best trials, with equal weights.")] = None,
    **options: Any,
) -> None:
    """Predict the class of each sample.

    The predictions are written as CSV to standard output, in the order of the input. A .txt file has one text per line.
    """
    result = arguments.load_result(study, options)
    input_file = result.preprocessor.load_file(input, options)
    predictor = result if ensemble is None else result.ensemble(ensemble)
    outputs = predictor.predict_proba(input_file.samples)
    predictions = [result.classes[index] for index in outputs.argmax(1)]
    columns = {input_file.id_name: input_file.ids, "prediction": predictions, "confidence": outputs.max(1)}
    if probabilities:
        columns |= {f"probability_{label}": column for label, column in zip(result.classes, outputs.T, strict=True)}
    display.write_csv(columns)


@arguments.add_options(PREDICTION_OPTIONS | {name: DATA_OPTIONS[name] for name in ("label", "unlabeled")})
def evaluate(
    study: Study,
    input: Annotated[Path, Argument(help="A directory of class subdirectories, a table with --label, or an .npz.")],
    **options: Any,
) -> None:
    """Evaluate the model on a labeled test set.

    The model must not have been trained on its samples.
    """
    result = arguments.load_result(study, options)
    print(result.evaluate(*inputs.load_test_set(input, result, options)).summary())


@arguments.add_options(ROUND_OPTIONS)
def export(
    study: Study,
    directory: Annotated[Path, Argument(help="Output directory for the model.")],
    exact: Annotated[bool, Option("--exact", help="Keep the training samples that the model stores.")] = False,
    **options: Any,
) -> None:
    """Write the model as ONNX.

    The directory also gets code that runs the model without slamtune or torch.
    """
    arguments.load_result(study, options).export(directory, exact=exact)
    print_message(f"Wrote {directory}.")


@arguments.add_options(ROUND_OPTIONS | DATA_OPTIONS)
def show(
    study: OptionalStudy = None,
    plot: Annotated[Path | None, Option(help="Also plot the study to this image file.")] = None,
    report: Annotated[Path | None, Option(help="Also write the report to this HTML file.")] = None,
    data: Annotated[Path | None, Option(help="The training data, to show samples in the report.")] = None,
    **options: Any,
) -> None:
    """Print a study's trials and its selected model.

    If it has several labeling rounds, the estimated accuracy of each one follows.
    """
    if data and not report:
        raise InputError("--data requires --report. Add --report FILE, or remove --data.")
    result = arguments.load_result(study, options)
    display.print_trials(result)
    if len(result.rounds) > 1:
        print(f"\n{result.rounds.to_string(index=False, float_format='{:.0%}'.format, na_rep='unknown')}")
    if plot is not None:
        display.save_plot(result, plot)
    if report is not None:
        result.report(report, None if data is None else inputs.load_data(data, options))


@arguments.add_options(LABELING_OPTIONS)
def suspects(study: Study, input: TrainingData, **options: Any) -> None:
    """List the labels that are probably wrong.

    The list is written as CSV to standard output, the least probable label first.
    """
    from slamtune.data.ids.digests import CONTENT_ID_PREFIX

    table = arguments.load_result(study, options).suspects(inputs.load_data(input, options))
    row_numbers = table.pop("row")
    if any(str(value).startswith(CONTENT_ID_PREFIX) for value in table["id"]):  # a hash does not help to find a row
        table["row"] = row_numbers
    display.write_csv({str(name): column.tolist() for name, column in table.items()})
    print_message("Check each one: hard samples with correct labels appear too." if len(table) else "No suspects.")


@arguments.add_options(STORE_OPTIONS)
def dashboard(
    study: OptionalStudy = None,
    port: Annotated[int, Option(min=0, max=65535, help="TCP port; 0 selects a free one.")] = 8080,
    **options: Any,
) -> None:
    """Serve optuna-dashboard on 127.0.0.1. It can stay open while the study runs."""
    from slamtune.report.dashboard.server import serve_dashboard

    serve_dashboard(arguments.open_store(study, options), port, slamtune.Result)
