"""The progress display, for terminals, notebooks and log files."""

from importlib.util import find_spec

from optuna.trial import FrozenTrial
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from slamtune.storage.record import TrialRecord
from slamtune.storage.store import FINISHED_STATES, StudyStore
from slamtune.terminal import console, print_message


class ProgressDisplay(Progress):
    """A context manager that prints a line for each finished trial.

    In a terminal, or a notebook with ipywidgets, it also shows progress bars for the study and the current trial.
    """

    def __init__(self, store: StudyStore, n_trials: int, steps: int, *, enabled: bool) -> None:
        self._store = store
        self._enabled = enabled
        self._printed = {trial.number for trial in store.get_trials(FINISHED_STATES)}
        can_redraw = console.is_terminal or (console.is_jupyter and find_spec("ipywidgets"))
        columns = [TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()]
        super().__init__(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=2)
        self.disable = not (enabled and can_redraw)
        self._trial_task = self.add_task("trials", total=n_trials, completed=len(self._printed))
        self._step_task = self.add_task("", total=steps, visible=False)

    def show_step(self, trial_number: int, step: int) -> None:
        if not self.disable:
            self.update(self._step_task, description=f"trial {trial_number}", completed=step, visible=True)

    def show_trials(self) -> None:
        """Print the trials that have finished since the last call."""
        for trial in self._store.get_trials(FINISHED_STATES) if self._enabled else []:
            if trial.number not in self._printed:
                self._printed.add(trial.number)
                print_message(_describe_trial(trial))
                self.update(self._trial_task, completed=len(self._printed))
                self.reset(self._step_task, visible=False)


def _describe_trial(trial: FrozenTrial) -> str:
    record = StudyStore.get_record(trial) or TrialRecord()
    status = f"score {record.best['score']:.4g}" if record.checkpoints else f"no score, {record.stop}"
    if record.step:
        status += f" at step {record.best['step']}, {record.stop}"
    return f"Trial {trial.number}: {status} ({record.algorithm} {describe_params(trial.params)}".strip() + ")"


def describe_params(params: dict[str, object]) -> str:
    """Format hyperparameters as `name=value` pairs, without `algorithm`."""
    pairs = [(name, value) for name, value in strip_param_prefixes(params).items() if name != "algorithm"]
    return " ".join(f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in pairs)


def strip_param_prefixes(params: dict[str, object]) -> dict[str, object]:
    """Shorten names such as "fixmatch.threshold" to "threshold". They stay unique, because a trial has one learner."""
    return {name.rpartition(".")[2]: value for name, value in params.items()}
