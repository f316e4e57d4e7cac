"""Default studies on 45 real tables, compared with a random forest, logistic regression, self-training and AutoGluon.

The defaults were chosen on 30 tables. The other 15 are held out, to be evaluated once. tasks.py describes the data.
"""

import warnings
from functools import partial
from pathlib import Path

import pandas as pd

from studies import common
from studies.tables import methods, report, tasks

AUTOGLUON_BUDGET = "100"


def evaluate_method(
    data_directory: Path, table: str, budget: str, seed: int, name: str, method: methods.Method
) -> dict:
    """Run `method` on one task, and return its test metrics."""
    task = tasks.build_task(table, data_directory, budget, seed)
    metrics = report.compute_metrics(method(task), task.y_test)
    return {"table": table, "labels": budget, "draw": seed, "method": name} | metrics


def select_methods(balanced: bool, autogluon_python: Path | None) -> dict[str, methods.Method]:
    """Return the methods to run, by their names in the report."""
    selected: dict[str, methods.Method] = {"slamtune": methods.run_slamtune}
    if balanced:
        selected["slamtune, balanced"] = partial(methods.run_slamtune, balanced=True)
    selected["random forest"] = methods.run_random_forest
    selected["logistic regression"] = methods.run_logistic_regression
    selected["self-training"] = methods.run_self_training
    if autogluon_python:
        selected["AutoGluon"] = partial(methods.run_autogluon, python=autogluon_python)
    return selected


def main() -> None:
    tables = tasks.DEVELOPMENT_TABLES
    parser = common.build_parser(__doc__)
    parser.add_argument("--aside", action="store_true", help="evaluate the held-out tables")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables, metavar="NAME")
    parser.add_argument("--labels", nargs="+", choices=tasks.LABEL_BUDGETS, default=tasks.LABEL_BUDGETS)
    parser.add_argument("--draws", type=int, default=3, help="number of random splits")
    parser.add_argument("--balanced", action="store_true", help="also run slamtune with balanced=True")
    parser.add_argument("--autogluon", type=Path, metavar="PYTHON", help="an interpreter that has AutoGluon")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")  # convergence warnings
    jobs = {
        f"{table}-{budget}-{seed}-{name}": partial(evaluate_method, args.data, table, budget, seed, name, method)
        for seed in range(args.draws)
        for table in (tasks.HELD_OUT_TABLES if args.aside else args.tables)
        for budget in tasks.list_label_budgets(table, args.data)
        for name, method in select_methods(args.balanced, args.autogluon).items()
        if budget in args.labels and (name != "AutoGluon" or budget == AUTOGLUON_BUDGET)
    }
    report_name = "tables-aside" if args.aside else "tables-development"
    runs = pd.DataFrame(common.run_cached_jobs(args.work / report_name, jobs))
    report.write_report(runs, args.out, report_name)


if __name__ == "__main__":
    main()
