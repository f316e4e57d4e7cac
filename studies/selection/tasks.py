"""The tasks of the model selection benchmark. A third are held out: no design decision was based on them."""

from dataclasses import dataclass, replace
from itertools import product

from optuna.distributions import FloatDistribution

PRESETS = ["images", "tables", "paper"]
PAPER_ALGORITHMS = ["fixmatch", "mixmatch", "remixmatch"]
ALL_ALGORITHMS = [
    *PAPER_ALGORITHMS,
    "flexmatch",
    "freematch",
    "softmatch",
    "pseudo-label",
    "mean-teacher",
    "supervised",
]
IMAGE_DATASETS = ["mnist", "fashion", "cifar10"]
DEVELOPMENT_TABLES = ["satellite", "letter", "dna", "spambase", "vehicle", "cancer"]
HELD_OUT_TABLES = ["segment", "pixels", "ionosphere", "diabetes", "breast-w"]
TABLES = DEVELOPMENT_TABLES + HELD_OUT_TABLES
DISTRIBUTION_CYCLE = ["even", "tail", "even", "tail", "foreign"]
LABEL_COUNT_CYCLE = [1, 4, 25]
CHECKPOINT_COUNT = 10
PAPER_GRIDS: dict[str, tuple[str, list[float]]] = {
    "fixmatch": ("threshold", [0.95, 0.9, 0.8, 0.5]),
    "mixmatch": ("unlabeled_weight", [100, 50, 25, 1]),
    "remixmatch": ("rotation_weight", [0.5, 0.25, 1, 0.1]),
}
WIDE_SPACE = {
    "learning_rate": FloatDistribution(0.003, 0.3, log=True),
    "weight_decay": FloatDistribution(1e-5, 1e-2, log=True),
}


@dataclass(frozen=True)
class Task:
    """One study of the benchmark.

    Attributes:
        algorithm: An algorithm's name, or "all" for a search over ALL_ALGORITHMS.
        labels_per_class: None keeps the dataset's own labels.
        distribution: "even", "tail" (long-tailed) or "foreign" (with unseen classes). See `datasets.hide_labels`.
        space: "default", "grid" (the paper's), "wide" (WIDE_SPACE too) or "published".
        validation_fraction: The fraction of the labels that forms a validation set and is not trained on.
        is_held_out: Whether the task was excluded from development.
    """

    dataset: str
    algorithm: str
    labels_per_class: int | None
    distribution: str = "even"
    space: str = "default"
    model: str | None = None
    steps: int = 600
    trials: int = 8
    seed: int = 0
    validation_fraction: float = 0.0
    is_held_out: bool = False
    recipe: str = "fast"
    augment: str | None = None

    @property
    def name(self) -> str:
        """The name of the task's recording directory."""
        data_parts = [self.dataset, self.algorithm, self.labels_per_class, self.distribution]
        training_parts = [self.space, self.model, self.steps, self.seed, self.validation_fraction]
        return "-".join(str(part) for part in [*data_parts, *training_parts] if part)

    @property
    def algorithms(self) -> list[str]:
        return list(ALL_ALGORITHMS) if self.algorithm == "all" else [self.algorithm]

    def with_validation(self, fraction: float) -> Task:
        return replace(self, validation_fraction=fraction)


def list_benchmark_tasks() -> list[Task]:
    """Return the image tasks and then the table tasks. Each task's seed is its index."""
    tasks = [*_list_image_tasks(), *_list_table_tasks()]
    return [replace(task, seed=index) for index, task in enumerate(tasks)]


def _list_image_tasks() -> list[Task]:
    """The index arithmetic spreads label counts, distributions and spaces evenly over datasets and algorithms."""
    tasks = []
    for index, (dataset, algorithm, repeat) in enumerate(product(IMAGE_DATASETS, PAPER_ALGORITHMS, range(2))):
        labels_per_class = LABEL_COUNT_CYCLE[(index // 2 + index // 6 + repeat) % 3]
        space = "wide" if (index + index // 2) % 2 else "grid"
        tasks.append(Task(dataset, algorithm, labels_per_class, DISTRIBUTION_CYCLE[index % 5], space))
    tasks += [
        Task("mnist", "all", 1, trials=12),
        Task("fashion", "all", 4, trials=12),
        Task("fashion", "all", 4, "tail", trials=12),
        Task("fashion", "all", 25, "tail", trials=12),
        Task("mnist", "all", 4, "tail", trials=12),
        Task("cifar10", "all", 25, trials=12),
        Task("fashion", "fixmatch", 4, space="wide", trials=30),
        Task("mnist", "fixmatch", 4, "tail", "grid", "wrn-10-1", trials=4),
        Task("mnist", "fixmatch", 4, space="wide", trials=30, is_held_out=True),
        Task("cifar10", "mixmatch", 4, space="grid", steps=5000, trials=4),
        Task("cifar10", "fixmatch", 25, space="grid", model="wrn-10-1", trials=4),
        Task("fashion", "fixmatch", 4, space="grid", steps=5000, trials=4, is_held_out=True),
    ]
    return [
        replace(task, is_held_out=task.is_held_out or (index + index // 6) % 3 == 2) for index, task in enumerate(tasks)
    ]


def _list_table_tasks() -> list[Task]:
    tasks = []
    for index, (dataset, algorithm) in enumerate(product(DEVELOPMENT_TABLES, [*PAPER_ALGORITHMS, "all", "all"])):
        cycle_index = index + index // 5
        if dataset in DEVELOPMENT_TABLES[:2]:
            distribution = DISTRIBUTION_CYCLE[cycle_index % 5]
        else:
            distribution = ["even", "even", "tail"][index // 2 % 3]
        tasks.append(_build_table_task(dataset, algorithm, LABEL_COUNT_CYCLE[cycle_index % 3], distribution))
    for index, dataset in enumerate(HELD_OUT_TABLES):
        tasks += [
            _build_table_task(dataset, PAPER_ALGORITHMS[index % 3], [25, 1][index % 2], "even"),
            _build_table_task(dataset, PAPER_ALGORITHMS[(index + 1) % 3], 4, ["even", "tail"][index % 2]),
            _build_table_task(dataset, "all", 5, ["tail", "even"][index % 2]),
        ]
    return [replace(task, is_held_out=task.dataset in HELD_OUT_TABLES) for task in tasks]


def _build_table_task(dataset: str, algorithm: str, labels_per_class: int, distribution: str) -> Task:
    """A search over all algorithms always has 5 labels per class."""
    if algorithm == "all":
        return Task(dataset, algorithm, 5, distribution, steps=500, trials=20)
    return Task(dataset, algorithm, labels_per_class, distribution, "wide", steps=500, trials=30)


def list_validation_tasks(tasks: list[Task]) -> list[Task]:
    """Return copies with a validation set of the held-out tasks that are cheap to train and have enough labels."""
    cheap_tasks = [task for task in tasks if task.is_held_out and task.steps <= 600 and task.model is None]
    return [
        task.with_validation(fraction)
        for task in cheap_tasks
        if task.dataset in TABLES or task.trials <= 8
        for fraction, min_labels_per_class in [(0.1, 10), (0.2, 4)]
        if (task.labels_per_class or 0) >= min_labels_per_class
    ]


def list_paper_tasks(steps: int = 2**20, model: str = "wrn-28-2") -> list[Task]:
    """Return the paper's experiments at full scale: Tables 2 to 5 with 3 seeds, and the grids of Figure 2."""
    label_counts: dict[str, list] = {"cifar10": [4, 25, 400], "cifar100": [4, 25, 100], "semi-aves": [None]}
    tasks = [
        Task(dataset, algorithm, labels_per_class, space="published", trials=1, seed=seed)
        for dataset, algorithm, seed in product(label_counts, PAPER_ALGORITHMS, range(3))
        for labels_per_class in label_counts[dataset]
    ]
    tasks += [Task("cifar10", algorithm, 4, space="grid", trials=4) for algorithm in PAPER_ALGORITHMS]
    splittable = [task for task in tasks if task.dataset == "cifar10" and task.labels_per_class in (25, 400)]
    tasks += [task.with_validation(fraction) for task in splittable for fraction in (0.1, 0.2)]
    return [
        replace(task, steps=steps, model=model, is_held_out=True, recipe="published", augment="flip") for task in tasks
    ]


def list_preset_tasks(preset: str) -> list[Task]:
    """Return the tasks of one of PRESETS."""
    if preset == "paper":
        return list_paper_tasks()
    tasks = [task for task in list_benchmark_tasks() if (task.dataset in TABLES) == (preset == "tables")]
    return [*tasks, *list_validation_tasks(tasks)]
