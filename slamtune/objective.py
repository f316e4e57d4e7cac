"""The function that Optuna minimizes, for a study that the user creates."""

import inspect
from pathlib import Path
from typing import Any

import optuna

from slamtune.config.arguments import TrialArguments, expose_arguments
from slamtune.config.planner import StudyPlanner
from slamtune.report.dashboard.attributes import describe_study
from slamtune.search.context import StudyContext
from slamtune.search.pruner import check_study_direction
from slamtune.search.trial import TrialRun
from slamtune.storage.store import StudyStore


@expose_arguments(inspect.signature(TrialArguments))
class Objective:
    """An Optuna objective that trains one trial, stores its best checkpoint and returns that checkpoint's score.

    It works in any `optuna.Study` that minimizes. `slamtune.load(objective.directory)` returns the result.

    {arguments}

    Raises:
        InputError: If an argument is invalid.

    Example:
        >>> import optuna, slamtune
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> data = slamtune.Data.from_arrays(x, [label if row % 10 == 0 else -1 for row, label in enumerate(y)])
        >>> study = optuna.create_study(pruner=slamtune.SlamPruner())
        >>> study.optimize(slamtune.Objective(data, "linear", directory="runs/objective"), n_trials=2)
        >>> slamtune.load("runs/objective").best_trial == study.best_trial.number
        True
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._planner = StudyPlanner(TrialArguments(*args, **kwargs))
        directory = self._planner.arguments.directory
        self.directory = Path(directory) if directory else None
        self._studies: dict[optuna.Study, tuple[StudyStore, StudyContext]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_studies": {}}

    def __call__(self, trial: optuna.Trial) -> float:
        """Run one trial.

        Args:
            trial: The trial, whose parameters this suggests.

        Returns:
            The score of the trial's best checkpoint.

        Raises:
            optuna.TrialPruned: If the pruner stopped the trial, or it diverged or ran out of memory.
            InputError: If the study maximizes, or was started with other arguments.
        """
        if trial.study not in self._studies:
            check_study_direction(trial.study)
            store = StudyStore.from_study(trial.study, self.directory)
            self._studies[trial.study] = (store, StudyContext.open(self._planner, store, on_begin=describe_study))
            self.directory = store.location.directory
        store, context = self._studies[trial.study]
        with context.limit_threads():
            state, value = TrialRun(trial, store, context).run_to_end()
        if value is None or state == optuna.trial.TrialState.PRUNED:
            raise optuna.TrialPruned(f"Stopped: {trial.user_attrs['stop']}.")
        return value

    def build_context(self) -> StudyContext:
        """Prepare to run learners outside any study, as benchmarks do.

        Returns:
            The search space and the resources of trials on the first candidate model.
        """
        return StudyContext(self._planner, self._planner.build_config())
