"""What an export consists of: the graphs, the description of their inputs, and the code that runs them."""

import json
from pathlib import Path
from typing import Any

from slamtune.data import PathLike
from slamtune.evaluation.predictor import Predictor
from slamtune.export.aggregation import Agreement, aggregate_model, aggregate_preprocessor
from slamtune.export.bundle import bundle_modules
from slamtune.export.directory import DESCRIPTION_FILE, replace_export
from slamtune.export.graphs import write_graphs
from slamtune.storage.files import SIGNATURE
from slamtune.terminal import print_message

INPUT_DESCRIPTIONS = {
    "features": "x: float32 (N, features), as in training.",
    "signals": "x: float32 (N, channels, length), as in training.",
    "images": "x: float32 (N, channels, height, width): (pixel - black) / (white - black), clipped to [0, 1].",
    "table": "x: float32 (N, features), from the columns in their order here.",
    "texts": "x: as for a table, with a column of zeros after it; then an input for each encoder.",
}
EXACT_HINT = "The exact option (--exact) exports the model itself, with that data."


def export_predictor(predictor: Predictor, output_directory: PathLike, *, exact: bool = False) -> Path:
    """Write `predictor` as ONNX graphs, with code that runs them without slamtune or torch.

    Args:
        predictor: A result or an ensemble.
        output_directory: The directory to create. An earlier export in it is replaced, and other files are kept.
        exact: Whether to keep the training samples, terms and categories that the model stores. By default aggregates
            and hashes replace them.

    Returns:
        The path of `output_directory`.

    Raises:
        InputError: If an encoder or a layer cannot be exported, if the export would overwrite a file that the user
            has added or edited, or if the directory cannot be written.
    """
    path = Path(output_directory).expanduser()
    with replace_export(path.resolve()) as staging:
        model, agreement = (predictor.model, None) if exact else aggregate_model(predictor.model)
        preprocessor = predictor.preprocessor if exact else aggregate_preprocessor(predictor.preprocessor)
        encoders = write_graphs(model, preprocessor, staging, exact=exact)
        description = {
            "source": SIGNATURE,
            "classes": predictor.classes,
            "output": "probabilities: float32 (N, classes), in the order of the classes here.",
            "input": INPUT_DESCRIPTIONS[preprocessor.input_type],
            "agreement": agreement and agreement._asdict(),
            "preprocessing_module": type(preprocessor).__module__,
            "preprocessing": preprocessor.to_json(),
            "encoders": encoders,
        }
        contents = bundle_modules([type(preprocessor).__module__, *(encoder["module"] for encoder in encoders)])
        contents[DESCRIPTION_FILE] = json.dumps(description, indent=1, ensure_ascii=False)
        for name, text in contents.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(text.encode(errors="backslashreplace"))
    if differences := _describe_differences(agreement, encoders):
        print_message(" ".join([*differences, EXACT_HINT]))
    return path


def _describe_differences(agreement: Agreement | None, encoders: list[dict[str, Any]]) -> list[str]:
    """Return the sentences that say how the export's predictions differ from the model's."""
    sentences = []
    if agreement is not None:
        samples = "generated" if agreement.is_synthetic else "held-out"
        measured = f"{agreement.fraction:.1%} of {agreement.sample_count:,} predictions on {samples} samples"
        sentences.append("The export holds aggregates instead of the training samples that the model stores.")
        sentences.append(f"Its agreement with the model is {measured}.")
    if removed_count := sum(encoder.get("terms", []).count(None) for encoder in encoders):
        terms = f"{removed_count:,} rare terms with long numbers"
        sentences.append(f"The export lacks {terms}, so its probabilities differ from the model's for a text with one.")
    return sentences
