"""The learners that `algorithm=` accepts by name."""

from slamtune.algorithms.classical.forests import ExtraTrees, RandomForest
from slamtune.algorithms.classical.kernel import Kernel
from slamtune.algorithms.classical.linear import Linear
from slamtune.algorithms.classical.mixture import Mixture
from slamtune.algorithms.classical.propagation import Propagation
from slamtune.algorithms.classical.smoothed import SmoothedLinear, SmoothedTrees
from slamtune.algorithms.learner import Learner
from slamtune.algorithms.neural.fine_tuning import FineTuning
from slamtune.algorithms.neural.fixmatch import FixMatch
from slamtune.algorithms.neural.flexmatch import FlexMatch
from slamtune.algorithms.neural.freematch import FreeMatch
from slamtune.algorithms.neural.mean_teacher import MeanTeacher
from slamtune.algorithms.neural.mixmatch import MixMatch
from slamtune.algorithms.neural.pseudo_label import PseudoLabel
from slamtune.algorithms.neural.remixmatch import ReMixMatch
from slamtune.algorithms.neural.softmatch import SoftMatch
from slamtune.algorithms.neural.supervised import Supervised
from slamtune.checks import InputError

type Learners = dict[str, type[Learner]]

BUILTIN_LEARNERS: Learners = {
    learner.name: learner
    for learner in (
        *(FixMatch, MixMatch, ReMixMatch, FlexMatch, FreeMatch, SoftMatch, PseudoLabel, MeanTeacher, Supervised),
        *(Linear, RandomForest, ExtraTrees, Kernel, Mixture, Propagation, SmoothedLinear, SmoothedTrees, FineTuning),
    )
}
LEARNERS: Learners = dict(BUILTIN_LEARNERS)


def register_learner[T: type[Learner]](learner: T) -> T:
    """Make a learner available by name to `algorithm=`, the command line and `slamtune.load`.

    Use it as a class decorator, above `@dataclass`. A later registration of the same name replaces the earlier one.

    Args:
        learner: A subclass of `Learner`.

    Returns:
        `learner`.

    Raises:
        InputError: If its `name` is missing, is "auto", or is that of a built-in learner.
    """
    if learner.name in ("", "auto", *BUILTIN_LEARNERS):
        raise InputError(f"{learner.__name__}.name is {learner.name!r}. Give it an unused name, such as 'my-learner'.")
    LEARNERS[learner.name] = learner
    return learner
