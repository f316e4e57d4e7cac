from .augment import Augment as Augment
from .checks import InputError as InputError
from .checks import StorageError as StorageError
from .data import Data as Data
from .integrations.estimator import SlamSearch as SlamSearch
from .integrations.lightning import SlamCallback as SlamCallback
from .labeling.active_learning import to_label as to_label
from .objective import Objective as Objective
from .result import Result as Result
from .result import load as load
from .result import load_study as load_study
from .scores import Outputs as Outputs
from .scores import Score as Score
from .search.pruner import SlamPruner as SlamPruner
from .search.scorer import Scorer as Scorer
from .tuning import join as join
from .tuning import tune as tune

__version__: str
