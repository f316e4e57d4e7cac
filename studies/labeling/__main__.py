"""Active learning against random labels, coverage of the confidence interval, and detection of label problems.

The data directory holds the data of both studies/tables and studies/encoders. The same datasets are held out.
"""

import tempfile
from argparse import Namespace
from functools import partial

import pandas as pd

from studies import common
from studies.encoders import methods
from studies.labeling import cases, report, tasks
from studies.tables.tasks import PATHS as TABLE_PATHS


def run_case(args: Namespace, dataset: str, case: str, seed: int) -> dict:
    """Return one case's rows of the runs table, under the key "rows"."""
    task = tasks.build_task(dataset, args.data, seed)
    if case == "logistic":
        cache_directory = args.work / f"encoders-{get_partition(args)}"  # shared with studies.encoders
        cache_directory.mkdir(parents=True, exist_ok=True)
        features = methods.load_features(dataset, methods.DEFAULT_IMAGE_SIZE, args.data, cache_directory)
        rows = cases.run_logistic_regression(task, features)
    else:
        with tempfile.TemporaryDirectory() as study_directory:
            rows = cases.CASES[case](task, study_directory)
    return {"rows": [{"kind": task.kind, "set": dataset, "case": case, "draw": seed} | row for row in rows]}


def get_partition(args: Namespace) -> str:
    return "aside" if args.aside else "development"


def is_applicable(case: str, dataset: str) -> bool:
    """Return whether a case runs on a dataset. The baseline is "random" on tables, and "logistic" on other data."""
    return case != ("logistic" if dataset in TABLE_PATHS else "random")


def main() -> None:
    all_cases = [*cases.CASES, "logistic"]
    datasets = tasks.DEVELOPMENT_DATASETS
    parser = common.build_parser(__doc__)
    parser.add_argument("--aside", action="store_true", help="evaluate the held-out datasets")
    parser.add_argument("--sets", nargs="+", choices=datasets, default=datasets, metavar="NAME")
    parser.add_argument("--cases", nargs="+", choices=all_cases, default=all_cases)
    parser.add_argument("--draws", type=int, default=1, help="number of random splits")
    args = parser.parse_args()
    jobs = {
        f"{dataset}-{case}-{seed}": partial(run_case, args, dataset, case, seed)
        for seed in range(args.draws)
        for dataset in (tasks.HELD_OUT_DATASETS if args.aside else args.sets)
        for case in args.cases
        if is_applicable(case, dataset)
    }
    report_name = f"labeling-{get_partition(args)}"
    results = common.run_cached_jobs(args.work / report_name, jobs)
    report.write_report(pd.DataFrame([row for result in results for row in result["rows"]]), args.out, report_name)


if __name__ == "__main__":
    main()
