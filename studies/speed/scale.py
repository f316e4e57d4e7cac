"""How a default study scales with the rows of a table, and the throughput of prediction against the encoder alone.

The cases "texts" and "photos" use the data directory of studies/encoders.
"""

import contextlib
import io
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.datasets import make_classification

import slamtune
from studies import common
from studies.common import measure_seconds
from studies.encoders import methods, tasks

IMAGE_SIZE = 112
DEFAULT_ROW_COUNTS = (3000, 30_000, 300_000)
DEFAULT_SAMPLE_COUNTS = (1000, 10_000)


def measure_tables(data_directory: Path, sizes: Sequence[int] | None) -> Iterator[dict]:
    for row_count in sizes or DEFAULT_ROW_COUNTS:
        yield common.run_in_new_process(_measure_table, row_count)


def _measure_table(row_count: int) -> dict:
    """Return the time and memory of a study on a generated table with 100 labels, and the time of prediction."""
    x, y = make_classification(row_count, 20, n_informative=8, n_classes=4, random_state=0)
    labels = y.astype(object)
    labels[100:] = None
    frame = pd.DataFrame(x).add_prefix("x").assign(y=labels)
    common.run_temporary_study(slamtune.Data.from_table(frame[:200], "y"), n_trials=8, steps=2)  # runs the lazy imports
    baseline_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.perf_counter()
    result = common.run_temporary_study(slamtune.Data.from_table(frame, "y"))
    return {
        "rows": row_count,
        "study (s)": time.perf_counter() - start,
        "memory added (MB)": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - baseline_kilobytes) / 1024,
        "predict one row (ms)": 1000 * measure_seconds(lambda: result.predict(frame[:1]), repeats=21),
        "predict all (s)": measure_seconds(result.predict, frame),
    }


def measure_texts(data_directory: Path, sizes: Sequence[int] | None) -> Iterator[dict]:
    from sentence_transformers import SentenceTransformer

    split = tasks.build_task("snips", data_directory, labels_per_class=4, seed=0).split
    encode_texts = SentenceTransformer(methods.TEXT_ENCODER, device="cpu").encode
    data = slamtune.Data.from_texts(split.x, split.y, unlabeled=-1)
    yield from _compare_with_encoder(encode_texts, data, split.x.tolist(), "text", sizes)


def measure_photos(data_directory: Path, sizes: Sequence[int] | None) -> Iterator[dict]:
    import timm

    split = tasks.build_task("flowers", data_directory, labels_per_class=4, seed=0).split
    paths = [str(path.resolve()) for path in split.x]
    table = pd.DataFrame({"path": paths, "y": split.y})
    data = slamtune.Data.from_table(table, "y", unlabeled=-1, images="path", image_size=IMAGE_SIZE)
    network = timm.create_model(methods.IMAGE_ENCODER, pretrained=True, num_classes=0, img_size=IMAGE_SIZE).eval()
    transform = timm.data.create_transform((3, IMAGE_SIZE, IMAGE_SIZE))

    @torch.no_grad()
    def encode_photos(photo_paths: list[str]) -> None:
        for batch in batched(photo_paths, 32, strict=False):
            network(torch.stack([transform(Image.open(path).convert("RGB")) for path in batch]))

    model = f"timm:{methods.IMAGE_ENCODER}@{IMAGE_SIZE}"
    yield from _compare_with_encoder(encode_photos, data, paths, "path", sizes, model)


def _compare_with_encoder(
    encode: Callable,
    data: slamtune.Data,
    samples: list[str],
    column: str,
    sizes: Sequence[int] | None,
    model: str | None = None,
) -> Iterator[dict]:
    """Yield the throughput of `Result.predict` and of `slamtune predict`, relative to that of `encode`.

    The command's start-up time, measured on two samples, is subtracted.
    """
    with tempfile.TemporaryDirectory() as directory:
        study_directory = Path(directory, "study")
        result = slamtune.tune(data, model=model, directory=study_directory, progress=False)
        encode(samples[:32])  # warm-up
        startup_seconds = min(_measure_command(study_directory, column, samples[:2]) for _ in range(2))
        for sample_count in sizes or DEFAULT_SAMPLE_COUNTS:
            inputs = np.resize(samples, sample_count).tolist()
            encoder_seconds = measure_seconds(encode, inputs)
            predict_seconds = measure_seconds(result.predict, inputs)
            command_seconds = _measure_command(study_directory, column, inputs) - startup_seconds
            yield {
                "samples": sample_count,
                "bare (a second)": sample_count / encoder_seconds,
                "predict (% of bare)": 100 * encoder_seconds / predict_seconds,
                "command (% of bare)": 100 * encoder_seconds / command_seconds,
            }


def _measure_command(study_directory: Path, column: str, samples: list[str]) -> float:
    """Return the seconds that `slamtune predict` takes on a CSV file with `samples` in `column`."""
    from slamtune.cli import app

    path = study_directory.with_name("new.csv")
    pd.DataFrame({column: samples}).to_csv(path, index=False)
    with contextlib.redirect_stdout(io.StringIO()):
        return measure_seconds(lambda: app(["predict", str(study_directory), str(path)], standalone_mode=False))


CASES = {"tables": measure_tables, "texts": measure_texts, "photos": measure_photos}


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sizes", nargs="+", type=int, help="numbers of rows or samples, instead of the defaults")
    args = parser.parse_args()
    for case in args.cases:
        common.save_table(pd.DataFrame(CASES[case](args.data, args.sizes)), args.out, f"scale-{case}")


if __name__ == "__main__":
    main()
