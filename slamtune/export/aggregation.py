"""Replace what a fitted model stores of individual samples with aggregates, and measure what that changes."""

import copy
import dataclasses
from typing import NamedTuple

import torch
from torch import Tensor, nn

from slamtune.data import Preprocessor, TablePreprocessor
from slamtune.data.tables.categories import CategoricalColumn
from slamtune.encoders import Encoder
from slamtune.ensemble.modules import EncodedEnsemble, WeightedEnsemble
from slamtune.export.stored_rows import StoredRows
from slamtune.export.surrogates import Replacements

SPLIT_COUNT = 5  # of the unlabeled rows, for cross-validating the conversion
TARGET_SAMPLE_COUNT = 500  # further splits are evaluated until the agreement has this many rows
MIN_UNLABELED_COUNT = 50  # with fewer, the agreement is measured on synthetic rows


class Agreement(NamedTuple):
    """How often the aggregated and the exact model predict the same class, on rows that neither was fitted to."""

    fraction: float
    sample_count: int
    is_synthetic: bool  # whether the rows were generated, because the model stores too few unlabeled ones


def aggregate_preprocessor(preprocessor: Preprocessor) -> Preprocessor:
    """Return an equivalent preprocessor that stores hashes instead of a table's category values."""
    if not isinstance(preprocessor, TablePreprocessor):
        return preprocessor
    columns = [
        CategoricalColumn(**saved).hash_values() if "categories" in saved else saved for saved in preprocessor.columns
    ]
    return dataclasses.replace(preprocessor, columns=columns)


@torch.no_grad()
def aggregate_model(model: nn.Module) -> tuple[nn.Module, Agreement | None]:
    """Replace the layers that store training samples with surrogates that store only aggregates.

    Args:
        model: A predictor's `model`. It is not modified.

    Returns:
        A copy of `model` that shares its encoders, and the agreement of the two. If `model` stores no sample,
        `model` itself and None.

    Raises:
        InputError: If a custom layer stores samples or precedes a layer that does, since there is then no surrogate.
    """
    _, heads, sources = _split_model(model)
    stored_rows = {}
    for source in dict.fromkeys(sources):
        if rows := StoredRows.from_models([head for index, head in enumerate(heads) if sources[index] == source]):
            stored_rows[source] = rows
    if not stored_rows:
        return model, None
    generator = torch.Generator().manual_seed(0)
    replacements: Replacements = {}
    for rows in stored_rows.values():
        replacements |= rows.fit_surrogates(generator)
    agreement = _measure_agreement(model, stored_rows, replacements, generator)
    return replace_layers(model, replacements).eval(), agreement


def _split_model(model: nn.Module) -> tuple[WeightedEnsemble | None, list[nn.Module], list[int]]:
    """Return the weighted ensemble if there is one, the models on features, and the index of each one's encoder."""
    if isinstance(model, EncodedEnsemble):
        return model.blend, list(model.blend.members), model.encoder_indices
    if isinstance(model, WeightedEnsemble):
        return model, list(model.members), [0] * len(model.members)
    is_encoded = isinstance(model, nn.Sequential) and isinstance(model[0], Encoder)
    return None, [model[1] if is_encoded else model], [0]  # type: ignore[index]


def replace_layers(model: nn.Module, replacements: Replacements) -> nn.Module:
    """Return a copy of `model` with `replacements`, which shares the other encoders with it."""
    memo = {id(module): module for module in model.modules() if isinstance(module, Encoder)}
    return copy.deepcopy(model, memo | {id(layer): replacement for layer, replacement in replacements.items()})


def _measure_agreement(
    model: nn.Module, stored_rows: dict[int, StoredRows], replacements: Replacements, generator: torch.Generator
) -> Agreement:
    """Cross-validate the conversion: remove unlabeled rows from the exact model, convert it, and compare on them.

    Every encoder stores the same samples in the same order. Members on an encoder that stores none of the test rows
    cannot be evaluated, and are left out of both models.
    """
    ensemble, heads, sources = _split_model(model)

    def predict_classes(layers: Replacements, inputs: dict[int, Tensor]) -> Tensor:
        indices = [index for index, source in enumerate(sources) if source in inputs]
        logits = [replace_layers(heads[index], layers)(inputs[sources[index]]) for index in indices]
        if ensemble is None:
            return logits[0].argmax(1)
        subset = copy.deepcopy(ensemble, {id(ensemble.members): ensemble.members})
        subset.weights = ensemble.weights[indices]
        subset.temperatures = ensemble.temperatures[indices]
        return subset.combine_logits(logits).argmax(1)

    testable = {source: rows for source, rows in stored_rows.items() if rows.unlabeled_count >= MIN_UNLABELED_COUNT}
    if not testable:
        source = next(iter(stored_rows))
        inputs = {source: stored_rows[source].synthesize_inputs(2 * TARGET_SAMPLE_COUNT, generator)}
        matches = predict_classes({}, inputs) == predict_classes(replacements, inputs)
        return Agreement(float(matches.double().mean()), len(matches), is_synthetic=True)
    matches = torch.empty(0, dtype=torch.bool)
    for test_indices in torch.arange(min(rows.unlabeled_count for rows in testable.values())).chunk(SPLIT_COUNT):
        exact_layers: Replacements = {}
        surrogates: Replacements = {}
        inputs = {}
        for source, rows in testable.items():
            remaining, inputs[source] = rows.hold_out_rows(test_indices, generator)
            fitted = remaining.fit_surrogates(generator)
            for layer, reduced in zip(rows.layers, remaining.layers, strict=True):
                exact_layers[layer] = reduced
                surrogates[layer] = fitted[reduced]
        matches = torch.cat([matches, predict_classes(exact_layers, inputs) == predict_classes(surrogates, inputs)])
        if len(matches) >= TARGET_SAMPLE_COUNT:
            break
    return Agreement(float(matches.double().mean()), len(matches), is_synthetic=False)
