"""Loading encoders by name, fine-tuning, and provenance."""

import copy

import pytest
import timm
import torch
import torchvision
from torch import nn

import egoview
from egoview.representations.encoders.provenance import (
    EncoderProvenance,
    collect_training_hashes,
    get_encoder_provenance,
    set_encoder_provenance,
)
from egoview.representations.loading import NETWORKS

IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("cnn", None),
        ("cnn", (20, 90)),
        *((name, size) for name in NETWORKS for size in (5, (50, 21))),
        ("timm:test_resnet", None),
        ("timm:test_vit", 40),
        ("torchvision:resnet18", 64),
        ("torchvision:mobilenet_v3_small", 64),
        ("torchvision:squeezenet1_1", 64),
    ],
)
def test_encoder_accepts_any_image_size(name, size):
    encoder = egoview.load_encoder(name, size=size, pretrained=False)
    assert encoder(IMAGES).shape == encoder(IMAGES[..., :9, :30]).shape == (2, encoder.dim)


def test_timm_backbone_applies_its_input_normalization():
    encoder = egoview.load_encoder("timm:resnet18.a1_in1k", size=64, pretrained=False)
    reference = timm.create_model("resnet18.a1_in1k", num_classes=0).eval()
    reference.load_state_dict(encoder.network.state_dict())
    normalize = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    torch.testing.assert_close(encoder(IMAGES), reference(normalize(IMAGES)))


def test_timm_transformer_rounds_input_size_up_to_whole_patches():
    assert egoview.load_encoder("timm:test_vit", size=40, pretrained=False).input_size == (48, 48)


@pytest.fixture
def skip_weight_download(monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained, **options: create_model(name, **options)
    )


@pytest.mark.usefixtures("skip_weight_download")
@pytest.mark.parametrize(
    ("name", "finetune", "trainable_prefixes"),
    [
        ("timm:resnet18", None, ()),
        ("timm:resnet18", "all", ("",)),
        ("timm:resnet18", 2, ("layer4",)),
        ("timm:test_vit", "1", ("blocks.5", "norm")),
    ],
)
def test_finetune_unfreezes_only_requested_layers(name, finetune, trainable_prefixes):
    network = egoview.load_encoder(name, size=32, finetune=finetune).network
    for parameter_name, parameter in network.named_parameters():
        expected = parameter_name.startswith(trainable_prefixes)
        assert parameter.requires_grad == expected, parameter_name


def test_load_encoder_imports_and_validates_plugin(tmp_path):
    (tmp_path / "my_sizes.py").write_text("SIDE = 2\n")
    (tmp_path / "plugin.py").write_text(
        "import torch\nfrom my_sizes import SIDE\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x): return x[:, 0, 0, :SIDE]\n"
    )
    assert egoview.load_encoder(f"{tmp_path}/plugin.py:Net")(IMAGES).shape == (2, 2)
    for name, message in (
        ("plugin.py:Nett", "defines no"),
        ("plugin.py:SIDE", "must be or return a torch.nn.Module, got int"),
        ("missing.py:Net", "no file"),
    ):
        with pytest.raises(ValueError, match=message):
            egoview.load_encoder(f"{tmp_path}/{name}")


@pytest.mark.parametrize(
    "name", ["resnet18", "timm:resnot", "timm:resnet18.nope", "torchvision:nope", 3]
)
def test_load_encoder_rejects_unknown_name(name):
    with pytest.raises(egoview.EgoviewError):
        egoview.load_encoder(name)


def test_provenance_survives_copying_and_wrapping_of_plain_module():
    module = nn.Linear(2, 2)
    assert get_encoder_provenance(module) == EncoderProvenance()
    provenance = EncoderProvenance(frozenset({"scene"}), training_seconds=3.0)
    set_encoder_provenance(module, provenance)
    assert get_encoder_provenance(copy.deepcopy(module)) == provenance
    assert collect_training_hashes(nn.Sequential(nn.Flatten(), module)) == {"scene"}
    assert set(module.state_dict()) == {"weight", "bias"}
