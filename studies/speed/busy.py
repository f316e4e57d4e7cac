"""Default studies on an idle machine, and while another process saturates one core.

Each study starts in a new process with an empty cache. The data directory is that of studies/encoders.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import slamtune
from studies import common, datasets
from studies.encoders import tasks

LABELS_PER_CLASS = 4


def load_arrays(name: str, data_directory: Path) -> slamtune.Data:
    split = datasets.hide_labels(datasets.load_dataset(name, data_directory), LABELS_PER_CLASS, seed=0)
    return slamtune.Data.from_arrays(split.x, split.y)


def load_photos(name: str, data_directory: Path) -> slamtune.Data:
    split = tasks.build_task(name, data_directory, LABELS_PER_CLASS, seed=0).split
    table = pd.DataFrame({"path": [str(path.resolve()) for path in split.x], "y": split.y})
    return slamtune.Data.from_table(table, "y", unlabeled=-1, images="path")


def load_texts(name: str, data_directory: Path) -> slamtune.Data:
    split = tasks.build_task(name, data_directory, LABELS_PER_CLASS, seed=0).split
    return slamtune.Data.from_texts(split.x, split.y, unlabeled=-1)


LOADERS = {"mnist": load_arrays, "cancer": load_arrays, "flowers": load_photos, "ag_news": load_texts}


def measure_study(name: str, data_directory: Path) -> tuple[float, list[float]]:
    """Return the wall-clock time of a default study with an empty cache, and the scores of its checkpoints."""
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["SLAMTUNE_CACHE"] = cache_directory
        data = LOADERS[name](name, data_directory)
        start = time.perf_counter()
        scores = common.run_temporary_study(data).checkpoints["score"].tolist()
        return time.perf_counter() - start, scores


def compare_idle_and_busy(name: str, data_directory: Path) -> dict:
    """Return both times, and whether the CPU load left all scores the same."""
    idle_seconds, idle_scores = common.run_in_new_process(measure_study, name, data_directory)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_loop:
        try:
            busy_seconds, busy_scores = common.run_in_new_process(measure_study, name, data_directory)
        finally:
            busy_loop.kill()
    return {
        "data": name,
        "idle (s)": idle_seconds,
        "busy (s)": busy_seconds,
        "ratio": busy_seconds / idle_seconds,
        "same": idle_scores == busy_scores,
    }


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(LOADERS), choices=LOADERS)
    args = parser.parse_args()
    common.save_table(pd.DataFrame(compare_idle_and_busy(name, args.data) for name in args.sets), args.out, "busy")


if __name__ == "__main__":
    main()
