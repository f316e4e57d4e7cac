"""The summary tables of the labeling benchmark."""

from pathlib import Path

import pandas as pd

from studies import common

METRIC_COLUMNS = ["labels", "seconds", "accuracy", "estimate", "low", "high", "warned", "round", "last", "found"]
MIN_FLIPPED_ACCURACY = 80  # percent; runs with a flipped label and a lower test accuracy are not counted


def write_report(runs: pd.DataFrame, output_directory: Path, name: str) -> None:
    """Write the runs, and each summary that has at least one row."""
    runs = runs.reindex(columns=["kind", "set", "case", "draw", *METRIC_COLUMNS])
    runs = runs.astype(dict.fromkeys(METRIC_COLUMNS, float))
    common.save_table(runs, output_directory, f"{name}-runs")
    summaries = {
        "picks": summarize_active_learning(runs),
        "intervals": summarize_intervals(runs),
        "checks": summarize_detection(runs),
        "rounds": summarize_round_times(runs),
    }
    for suffix, summary in summaries.items():
        if len(summary):
            common.save_table(summary.reset_index(), output_directory, f"{name}-{suffix}")


def summarize_active_learning(runs: pd.DataFrame) -> pd.DataFrame:
    """Compare selected labels with random ones ("peer"), on which slamtune runs for tables and else a linear model."""
    runs = runs[runs["last"] != 0].replace({"case": {"logistic": "peer", "random": "peer"}})
    table = runs.pivot_table("accuracy", ["kind", "set"], "case").reindex(columns=["peer", "picked", "rounds"]).dropna()
    for case in ("picked", "rounds"):
        table[f"{case}: fewer errors %"] = 100 * (1 - (100 - table[case]) / (100 - table["peer"]))
    kinds = table.index.get_level_values("kind")
    means = table.groupby(kinds.map(_get_group_name)).mean()
    by_dataset = table[kinds != "tables"].droplevel("kind")
    return pd.concat([by_dataset, means.add_prefix("mean of ", axis=0)]).rename_axis("set")


def summarize_intervals(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the coverage ("holds") and the width of the confidence interval, and the estimate's bias and error."""
    runs = runs[runs["case"] != "flipped"].dropna(subset="estimate")
    error = runs["estimate"] - runs["accuracy"]
    is_covered = runs["accuracy"].between(runs["low"], runs["high"])
    runs = runs.assign(holds=100.0 * is_covered, width=runs["high"] - runs["low"], bias=error, error=error.abs())
    means = {column: (column, "mean") for column in ("holds", "width", "bias", "error")}
    groups = pd.concat([runs, runs.assign(case="all")]).groupby("case", sort=False)
    return groups.agg(tasks=("set", "size"), **means, widest=("width", "max"))


def summarize_detection(runs: pd.DataFrame) -> pd.DataFrame:
    """Count detections and warnings. In the case "even" every class has labels, so a warning is about a subcluster."""
    is_counted_flip = (runs["case"] == "flipped") & (runs["accuracy"] >= MIN_FLIPPED_ACCURACY)
    runs = runs[runs["case"].isin(["missing", "even"]) | is_counted_flip]
    groups = runs.groupby(["case", runs["kind"].map(_get_group_name)])
    return groups.agg(tasks=("set", "size"), found=("found", "sum"), warned=("warned", "sum"))


def summarize_round_times(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the CPU seconds of the first two rounds. Neither includes the encoder, which `to_label` ran before."""
    table = runs.pivot_table("seconds", ["kind", "set", "draw"], "round").reindex(columns=[1, 2]).dropna()
    return table.set_axis(["first", "second"], axis=1).assign(ratio=table[2] / table[1]).groupby("kind").mean()


def _get_group_name(kind: str) -> str:
    return "tables" if kind == "tables" else "photos and text"
