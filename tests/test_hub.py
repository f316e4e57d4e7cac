"""Snapshots in the Hub's cache. The client reads a real cache directory, and its three requests are mocked."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import httpx2
import huggingface_hub
import numpy as np
import pytest
import torch
from huggingface_hub import constants, errors
from huggingface_hub.utils import filter_repo_objects
from sentence_transformers import SentenceTransformer

from slamtune import InputError
from slamtune.encoders import ModelUnavailableError, create_encoder, list_resolution_variants
from slamtune.encoders.sentence_models import list_required_files
from slamtune.models.hub import get_hub_snapshot, read_model_files
from slamtune.training import Hardware
from tests.sentence_models import SHORT_TEXTS, build_encoder, save_named_model
from tests.tiny_models import save_timm_model

COMMITS = {"main": "a" * 40, "v1.0": "b" * 40, "1234567": "1234567" + "c" * 33}
TRANSFORMERS_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


class MockHub:
    """Serves the directories in `revisions` as the repository owner/model."""

    def __init__(self, cache_directory):
        self.directory = cache_directory / "models--owner--model"
        self.revisions = {}
        self.is_online = True
        self.request_count = 0
        self.read_snapshot = huggingface_hub.snapshot_download

    def list_files(self, revision="main"):
        source = Path(self.revisions[revision])
        return {path.relative_to(source).as_posix(): path for path in source.rglob("*") if path.is_file()}

    def populate_cache(self, names, revision="main", with_listing=False):
        files = self.list_files(revision)
        contents = {f"snapshots/{COMMITS[revision]}/{name}": files[name].read_bytes() for name in names}
        contents[f"refs/{revision}"] = COMMITS[revision].encode()
        if with_listing:
            listing = {"format_version": 1, "files": {name: {"size": 1, "blob_id": "0"} for name in files}}
            contents[f"trees/{COMMITS[revision]}.json"] = json.dumps(listing).encode()
        for name, content in contents.items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_bytes(content)

    def model_info(self, repository, revision, timeout):
        self.request_count += 1
        if not self.is_online:
            raise ConnectionError
        if revision not in self.revisions:
            response = httpx2.Response(404, request=httpx2.Request("GET", "http://127.0.0.1"))
            raise errors.RevisionNotFoundError("not found", response=response)

    def list_repo_tree(self, repository, revision, recursive):
        return [SimpleNamespace(path=name, size=21_000_000) for name in self.list_files(revision)]

    def snapshot_download(self, repository, revision, local_files_only=False, **patterns):
        if not local_files_only:
            assert 1000 * constants.HF_HUB_ETAG_TIMEOUT < 2**31  # poll() takes milliseconds, in 32 bits
            self.populate_cache(filter_repo_objects(self.list_files(revision), **patterns), revision, with_listing=True)
        return self.read_snapshot(repository, revision=revision, local_files_only=True, **patterns)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    mock = MockHub(tmp_path / "hub")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for name in ("model_info", "list_repo_tree", "snapshot_download"):
        monkeypatch.setattr(huggingface_hub, name, getattr(mock, name))
    return mock


def test_snapshot_cached_by_transformers_is_completed_once(hub):
    hub.revisions["main"] = save_named_model("dense_and_truncate_dim")
    hub.populate_cache(TRANSFORMERS_FILES)
    expected = SentenceTransformer("./model").encode(SHORT_TEXTS, normalize_embeddings=True)
    for _ in range(2):
        np.testing.assert_allclose(build_encoder("owner/model").embed(SHORT_TEXTS), expected, atol=1e-5)
        assert hub.request_count == 1


@pytest.mark.parametrize("with_listing", [False, True])
@pytest.mark.parametrize("model", ["nested_router", "router", "static_with_prompt"])
def test_offline_snapshot_is_used_only_if_complete(hub, model, with_listing):
    hub.revisions["main"] = save_named_model(model)
    hub.is_online = False
    names = list(hub.list_files())
    Path("model/data_config.json").write_text("{}")  # in the repository, and never read
    hub.populate_cache(names, with_listing=with_listing)
    snapshot = get_hub_snapshot("owner/model", list_required_files)
    assert hub.request_count == 0
    for name in names:
        (snapshot / name).unlink()
        with pytest.raises(ModelUnavailableError, match=f"without .*{name}"):
            get_hub_snapshot("owner/model", list_required_files)
        hub.populate_cache([name])


def test_snapshot_in_older_layout_loads_offline_without_model_config(hub):
    hub.revisions["main"] = save_named_model("left_padding")
    Path("model/config_sentence_transformers.json").unlink()
    modules = json.loads(Path("model/modules.json").read_text())
    for module in modules:
        module["type"] = "sentence_transformers.models." + module["type"].rpartition(".")[2]
    Path("model/modules.json").write_text(json.dumps(modules))
    hub.populate_cache(hub.list_files())
    assert torch.equal(build_encoder("owner/model").embed(["cat"]), build_encoder("./model").embed(["cat"]))
    assert hub.request_count == 0


def test_plain_transformer_loads_offline_if_cache_records_absence_of_modules_file(hub):
    hub.revisions["main"] = save_named_model("plain_transformer")
    hub.is_online = False
    hub.populate_cache(TRANSFORMERS_FILES)
    with pytest.raises(ModelUnavailableError, match=r"without modules\.json"):
        build_encoder("owner/model")
    marker = hub.directory / ".no_exist" / COMMITS["main"] / "modules.json"
    marker.parent.mkdir(parents=True)
    marker.touch()
    assert torch.equal(build_encoder("owner/model").embed(["cat"]), build_encoder("./bert").embed(["cat"]))
    assert hub.request_count == 1


def test_text_model_revision_selects_snapshot(hub):
    hub.revisions = {"main": save_named_model("plain_transformer"), "v1.0": save_named_model("static")}
    for suffix, path in [("", "./bert"), ("@v1.0", "./model"), ("@" + COMMITS["v1.0"], "./model")]:
        assert torch.equal(build_encoder(f"owner/model{suffix}").embed(["cat"]), build_encoder(path).embed(["cat"]))
    assert hub.request_count == 2
    for suffix, message in [("@v2", "no revision 'v2'"), ("@", "one branch"), ("@a@b", "one branch")]:
        with pytest.raises(InputError, match=message):
            build_encoder(f"owner/model{suffix}")


@pytest.mark.parametrize(
    ("suffix", "revision", "resolution"),
    [("@32", "main", 32), ("@v1.0", "v1.0", 128), ("@v1.0@48", "v1.0", 48), ("@1234567", "1234567", 128)],
)
def test_timm_revision_coexists_with_resolution(hub, images, tmp_path, suffix, revision, resolution):
    local_name = save_timm_model(tmp_path / "vit")
    hub.revisions[revision] = tmp_path / "vit"
    names = [list_resolution_variants(f"hf-hub:owner/model{suffix}")[0], f"{local_name}@{resolution}"]
    encoder, expected = (create_encoder(name, images, Hardware.from_arguments("cpu", "float32")) for name in names)
    assert encoder.config["blueprint"]["input_size"] == [3, resolution, resolution]
    x = images.inputs(np.arange(2))
    assert torch.equal(encoder.backbone(x), expected.backbone(x))


def test_download_is_announced_excludes_pickles_and_restores_timeout(hub, tmp_path, monkeypatch, capsys):
    save_timm_model(tmp_path / "vit")
    (tmp_path / "vit/pytorch_model.bin").touch()
    hub.revisions["main"] = tmp_path / "vit"
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    snapshot = get_hub_snapshot("owner/model")
    assert sorted(path.name for path in snapshot.iterdir()) == ["config.json", "model.safetensors"]
    assert "Downloading owner/model (42 MB)" in capsys.readouterr().err
    assert constants.HF_HUB_ETAG_TIMEOUT == 1_500_000_000

    shutil.rmtree(hub.directory)
    monkeypatch.setattr(hub, "populate_cache", lambda *args, **options: None)  # the download leaves no snapshot
    with pytest.raises(ModelUnavailableError):
        get_hub_snapshot("owner/model")
    assert constants.HF_HUB_ETAG_TIMEOUT == 1_500_000_000

    (tmp_path / "vit/model.safetensors").unlink()
    with pytest.raises(InputError, match="pickled"):
        get_hub_snapshot("owner/model")


def test_model_files_include_nested_data_and_exclude_code(tmp_path):
    included = ["a/b/c/chat_template.jinja", "a/b/model-00001-of-00002.safetensors", "config.json"]
    for name in [*included, "a/b/pytorch_model.bin", "a/model.py", ".cache/trees/0.json", "onnx/config.json"]:
        (tmp_path / "model" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "model" / name).touch()
    assert list(read_model_files(tmp_path / "model")) == included
