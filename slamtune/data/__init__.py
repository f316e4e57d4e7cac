"""Loading of samples and labels, and the preprocessing that training and prediction share."""

from slamtune.data.data import Data, PathLike
from slamtune.data.features import FeaturePreprocessor
from slamtune.data.labels import Label, encode_labels, get_class_indices
from slamtune.data.preprocessor import Preprocessor, get_batch_size
from slamtune.data.tables.files import Dialect, read_table
from slamtune.data.tables.fitting import fit_table
from slamtune.data.tables.preprocessor import TablePreprocessor
from slamtune.data.tensors import iterate_batches
