"""One training loop for all algorithms."""

from slamtune.training.batch_sampler import BatchSampler
from slamtune.training.hardware import Hardware, is_out_of_memory, list_usable_gpus, resolve_device_name
from slamtune.training.interfaces import Checkpoint
from slamtune.training.published import PublishedTrainer
from slamtune.training.threads import use_one_thread
from slamtune.training.trainer import Trainer
