"""A study's artifacts: safetensors and JSON files in a directory or an S3 bucket."""

import io
import json
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from optuna.artifacts import Boto3ArtifactStore
from optuna.artifacts.exceptions import ArtifactNotFound

from slamtune.checks import InputError
from slamtune.storage.files import SIGNATURE, wrap_write_errors
from slamtune.storage.optuna_internals import AtomicFileSystemStore


class ArtifactStore:
    """An artifact store. `open_reader`, `write` and `remove` implement Optuna's protocol, which the dashboard uses.

    Args:
        uri: A directory, or s3://bucket. boto3 reads its configuration from the environment.
        create: Whether to create a missing directory.
    """

    def __init__(self, uri: str, *, create: bool = False) -> None:
        self.uri = uri
        bucket = uri.removeprefix("s3://").rstrip("/")
        if "://" in uri and "/" in bucket:
            raise InputError("artifacts must be a directory, or s3://bucket without a key prefix.")
        if "://" not in uri and create:
            with wrap_write_errors():
                Path(uri).mkdir(parents=True, exist_ok=True)
        try:
            self._store = Boto3ArtifactStore(bucket) if "://" in uri else AtomicFileSystemStore(uri)
        except ImportError:
            raise InputError("Artifacts on S3 require boto3. Install slamtune's extra 's3'.") from None

    def open_reader(self, artifact_id: str) -> BinaryIO:
        return self._store.open_reader(artifact_id)

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        with wrap_write_errors():
            self._store.write(artifact_id, content_body)

    def remove(self, artifact_id: str) -> None:
        """Delete the artifact, if it exists."""
        with wrap_write_errors(), suppress(ArtifactNotFound):
            self._store.remove(artifact_id)

    def check_writable(self) -> None:
        """Raise StorageError unless an artifact can be written and deleted."""
        self.remove(self.save_json("probe", None))

    def __contains__(self, artifact_id: str) -> bool:
        with suppress(ArtifactNotFound), closing(self.open_reader(artifact_id)):
            return True
        return False

    def save_tensors(self, name: str, tensors: dict[str, torch.Tensor]) -> str:
        """Store `tensors`, and return the artifact ID, which starts with `name`."""
        return self._save_bytes(name, "safetensors", to_safetensors(tensors))

    def load_tensors(self, artifact_id: str) -> dict[str, torch.Tensor]:
        """Return the stored tensors, on the CPU. Raise InputError if the artifact is missing or damaged."""
        return self._load_artifact(artifact_id, safetensors.torch.load)

    def save_json(self, name: str, value: Any) -> str:
        """Store `value`, and return the artifact ID, which starts with `name`."""
        return self._save_bytes(name, "json", json.dumps(value).encode())

    def load_json(self, artifact_id: str) -> Any:
        return self._load_artifact(artifact_id, json.loads)

    def _save_bytes(self, name: str, extension: str, content: bytes) -> str:
        """Store `content` under a new ID, so that a trial record never refers to a partially written artifact."""
        artifact_id = f"{name}-{uuid.uuid4().hex[:12]}.{extension}"
        self.write(artifact_id, io.BytesIO(content))
        return artifact_id

    def _load_artifact(self, artifact_id: str, parse: Callable[[bytes], Any]) -> Any:
        try:
            with closing(self.open_reader(artifact_id)) as reader:
                return parse(reader.read())
        except (ArtifactNotFound, safetensors.SafetensorError, ValueError) as error:
            raise InputError(
                f"The artifact {artifact_id} is missing or damaged. Restore it or, if the study's artifacts "
                "have another path on this host, pass that path as artifacts=."
            ) from error


def to_safetensors(tensors: dict[str, torch.Tensor]) -> bytes:
    """Serialize `tensors` with slamtune's signature. Copy them first, because safetensors rejects tied weights."""
    copies = {key: value.detach().cpu().clone(memory_format=torch.contiguous_format) for key, value in tensors.items()}
    return safetensors.torch.save(copies, {"source": SIGNATURE})
