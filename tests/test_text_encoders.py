import copy
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from sklearn.neighbors import KNeighborsClassifier

from slamtune import Data, InputError
from slamtune.encoders import create_encoder, get_default_encoders
from slamtune.encoders.defaults import ENGLISH_MODEL, MULTILINGUAL_MODEL
from slamtune.encoders.projection import Projection
from slamtune.encoders.registry import check_encoder, restore_encoder
from slamtune.models.pretrained import bytes_to_tensor
from slamtune.training import Hardware
from tests.tiny_models import generate_sentences, save_text_model

CPU = Hardware.from_arguments("cpu", "float32")
TEXTS, Y, TRUE_LABELS = generate_sentences()
DATA = Data.from_texts(TEXTS, Y)
TABLE = Data.from_table(pd.DataFrame({"text": ["", *TEXTS[1:]], "shop": list("ab") * 75, "y": Y}), "y")


@pytest.fixture
def bert(tmp_path):
    return save_text_model(tmp_path / "bert")


@pytest.mark.parametrize("name", ["bert", "tfidf", "columns"])
def test_restored_encoder_reproduces_features_without_model_files(name, bert, tmp_path):
    encoder = create_encoder(bert if name == "bert" else name, TABLE, CPU)
    encoded = encoder.encode(TABLE)
    assert (encoded.preprocessor.kind, encoded.samples.shape) == ("features", (150, encoder.width))
    assert np.isfinite(encoded.samples).all() and (encoded.samples[:2, -2:] > 0).tolist() == [[1, 0], [0, 1]]

    shutil.rmtree(tmp_path / "bert")
    restored = restore_encoder(safetensors.torch.load(safetensors.torch.save(encoder.get_state())))
    for instance in (encoder, restored, copy.deepcopy(restored), pickle.loads(pickle.dumps(encoder)).train()):
        np.testing.assert_allclose(instance(TABLE.inputs(np.arange(9))), encoded.samples[:9], atol=2e-3)
    assert restored(TABLE.inputs(np.arange(0))).shape == (0, encoder.width)


@pytest.mark.parametrize("name", ["bert", "tfidf"])
def test_features_separate_classes(name, bert):
    x = create_encoder(bert if name == "bert" else name, DATA, CPU).encode(DATA).samples
    assert KNeighborsClassifier(1).fit(x[:30], TRUE_LABELS[:30]).score(x[30:], TRUE_LABELS[30:]) > 0.9


def test_long_text_sums_chunk_embeddings_up_to_token_limit(bert):
    encoder = create_encoder(bert, DATA, CPU)
    chunks = ["cat " * 10, "saw " * 10, "fig " * 10]
    expected = F.normalize(torch.tensor(encoder.network.encode(chunks))).sum(0)
    torch.testing.assert_close(encoder.embed(["a", "".join(chunks)])[1], expected)
    at_limit, over_limit = encoder.embed(["cat " * 2048, "cat " * 2048 + "saw " * 500])
    torch.testing.assert_close(at_limit, over_limit)
    warnings = encoder.get_warnings(Data.from_texts(["cat " * 2048, "cat " * 2049], [0, 1]))
    assert warnings == ["Texts are truncated to 2,048 tokens, which affects 1 of them."]


def test_only_uncached_texts_are_encoded(bert, tmp_path):
    def count_encoded_texts(texts):
        data = Data.from_texts(texts, Y[: len(texts)])
        counts = []
        encoder = create_encoder(bert, data, CPU)
        encoder.network[0].register_forward_hook(lambda module, inputs, output: counts.append(len(output["input_ids"])))
        encoder.encode(data)
        return sum(counts)

    assert [count_encoded_texts(texts) for texts in (TEXTS[:20] * 2, TEXTS[24::-1])] == [20, 5]
    save_text_model(tmp_path / "bert", seed=1)
    assert count_encoded_texts(TEXTS[:20]) == 20


@pytest.mark.parametrize("texts", [["...", "--!"], ["我的订单", "退款"], ["", "only"]])
def test_tfidf_handles_minimal_vocabulary(texts):
    data = Data.from_texts(texts, [0, 1])
    first, second = create_encoder("tfidf", data, CPU).encode(data).samples
    assert first @ second < 0


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("Where is the café I ordered from?", ENGLISH_MODEL),
        ("usb cable 2m black", ENGLISH_MODEL),
        ("Mein Paket ist nicht angekommen", MULTILINGUAL_MODEL),
        ("Quiero cancelar mi pedido", MULTILINGUAL_MODEL),
        ("Paket saya belum sampai", MULTILINGUAL_MODEL),
        ("Где моя посылка", MULTILINGUAL_MODEL),
        ("我的订单还没有到", MULTILINGUAL_MODEL),
    ],
)
def test_default_model_depends_on_language(text, model):
    assert get_default_encoders(Data.from_texts([text] * 30 + TEXTS[30:], Y)) == [model, "tfidf"]


def test_columns_encoder_is_default_and_valid_only_for_mixed_tables(images):
    assert get_default_encoders(TABLE) == [ENGLISH_MODEL, "tfidf", "columns"]
    for name, data, message in [("columns", DATA, "other columns"), ("tfidf", images, "takes texts")]:
        with pytest.raises(InputError, match=message):
            check_encoder(name, data)


def test_custom_code_pickles_and_path_traversal_are_refused(bert, tmp_path):
    state = create_encoder(bert, DATA, CPU).get_state()
    with pytest.raises(InputError, match="outside the model directory"):
        restore_encoder(state | {"files/../x.json": bytes_to_tensor(b"{}")})
    (tmp_path / "bert/custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    modules = [{"idx": 0, "name": "0", "path": "", "type": "custom.Module"}]
    (tmp_path / "bert/modules.json").write_text(json.dumps(modules))
    with pytest.raises(InputError, match="never run"):
        create_encoder(bert, DATA, CPU)
    assert not (tmp_path / "ran").exists()
    (tmp_path / "bert/model.safetensors").rename(tmp_path / "bert/pytorch_model.bin")
    with pytest.raises(InputError, match="pickled"):
        check_encoder(bert, DATA)


@pytest.mark.download
def test_default_model_matches_paraphrases():
    data = Data.from_texts(
        ["my parcel is late", "I was charged twice", "no delivery yet", "double billing"], [0, 1] * 2
    )
    x = restore_encoder(create_encoder(ENGLISH_MODEL, data, CPU).get_state()).encode(data).samples
    assert (x[2:] @ x[:2].T).argmax(1).tolist() == [0, 1]


def test_projection_upweights_axes_along_which_neighbors_agree():
    generator = torch.Generator().manual_seed(0)
    signs = torch.arange(600) % 2 * 2 - 1.0
    x = torch.cat([2 * signs[:, None], torch.randn(600, 40, generator=generator)], 1)
    projection = Projection(41)
    projection.fit(x)
    assert projection(x)[:, 0].square().mean() / 41 > 1.5 * F.normalize(x)[:, 0].square().mean()
    assert (projection(x)[:, 0].sign() * signs).mean().abs() > 0.95
