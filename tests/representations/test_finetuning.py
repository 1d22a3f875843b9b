"""Fine-tuning inside wrapper modules, and backbones that restrict their input size."""

import pytest
import timm
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

import egoview
from egoview.representations.encoders.finetuning import get_learning_rate_factors
from egoview.representations.loading import prepare_encoder_for_training


class Wrapper(nn.Module):
    def __init__(self, backbone, head=None):
        super().__init__()
        self.backbone = backbone
        self.head = head or nn.Identity()

    def forward(self, images):
        return self.head(self.backbone(images - 0.5))


def create_resnet(is_trained=False):
    network = timm.create_model("resnet18", num_classes=0, channels=(8, 8, 16, 16))
    if is_trained:
        for parameter in network.parameters():
            nn.init.normal_(parameter, std=0.1)
    return network


def get_trainable_names(module):
    return [name for name, parameter in module.named_parameters() if parameter.requires_grad]


WRAPPERS = {
    "module": Wrapper,
    "nested": lambda network: Wrapper(Wrapper(network)),
    "sequential": lambda network: nn.Sequential(nn.Identity(), network, nn.Flatten()),
    "children": lambda network: Wrapper(nn.Sequential(*network.children())),
    "data parallel": lambda network: nn.DataParallel(Wrapper(network)),
    "compiled": lambda network: torch.compile(Wrapper(network), backend="eager"),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_finetune_count_selects_blocks_inside_wrapper(wrap):
    network = create_resnet()
    egoview.load_encoder(wrap(network), finetune=2)
    expected = [name for name, _ in network.named_parameters() if name.startswith("layer4")]
    assert get_trainable_names(network) == expected


def test_finetune_count_includes_head_of_wrapper():
    network = nn.Sequential(*(nn.Conv2d(3, 3, 1) for _ in range(3)))
    encoder = egoview.load_encoder(Wrapper(Wrapper(network), nn.Linear(3, 2)), finetune=2)
    names = {name.rpartition(".")[0] for name in get_trainable_names(encoder)}
    assert names == {"backbone.backbone.2", "head"}


@pytest.mark.parametrize(
    ("is_trained", "finetune", "is_reduced"),
    [(True, "all", True), (True, None, True), (False, 2, True), (False, "all", False)],
)
@pytest.mark.parametrize("is_sequential", [False, True])
def test_only_pretrained_network_in_wrapper_has_reduced_rate(
    is_trained, finetune, is_reduced, is_sequential
):
    network = create_resnet(is_trained)
    backbone = nn.Sequential(*network.children()) if is_sequential else network
    wrapper = Wrapper(backbone, nn.Linear(16, 4))
    encoder, _ = prepare_encoder_for_training(wrapper, (32, 32), finetune)
    assert get_learning_rate_factors(encoder) == ({encoder.backbone: 0.05} if is_reduced else {})


def test_finetune_count_ignores_unused_classifier():
    class FeatureExtractor(Wrapper):
        def forward(self, images):
            return self.backbone.forward_features(images).mean((2, 3))

    network = create_resnet()
    network.reset_classifier(10)
    encoder, _ = prepare_encoder_for_training(FeatureExtractor(network), (32, 32), 1)
    expected = [name for name, _ in network.named_parameters() if name.startswith("layer4.1")]
    assert get_trainable_names(encoder.backbone) == expected


@pytest.mark.parametrize("is_trained", [False, True])
def test_trained_network_without_normalization_has_reduced_rate(is_trained):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 16))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.03)
    images = torch.randn(64, 3, 4, 4)
    for _ in range(30 * is_trained):
        optimizer.zero_grad()
        (
            network(images) - 5 * images[:, 0, 0, :1] * torch.linspace(-1, 1, 16)
        ).square().mean().backward()
        optimizer.step()
    encoder, _ = prepare_encoder_for_training(Wrapper(network, nn.Linear(16, 4)), (4, 4), "all")
    assert get_learning_rate_factors(encoder) == ({encoder.backbone: 0.05} if is_trained else {})


def test_finetune_count_applies_to_lazy_layers():
    network = nn.Sequential(nn.Flatten(), nn.LazyLinear(4), nn.LazyLinear(2))
    encoder, _ = prepare_encoder_for_training(network, (4, 4), 1)
    assert get_trainable_names(encoder) == ["2.weight", "2.bias"]


def test_loaded_run_in_wrapper_keeps_its_layers_and_rate(trained_run):
    expected = get_trainable_names(egoview.load_encoder(trained_run, finetune=1))
    wrapper = Wrapper(egoview.load_encoder(trained_run))
    encoder, _ = prepare_encoder_for_training(wrapper, (32, 32), 1)
    assert get_trainable_names(encoder.backbone) == expected
    assert list(get_learning_rate_factors(encoder)) == [encoder.backbone]


def test_train_gives_optimizer_reduced_rate_for_wrapped_network(hint_panorama_directory, tmp_path):
    rates_by_shape = {}

    def record_rates(optimizer, *_):
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                rates_by_shape.setdefault(tuple(parameter.shape), group["lr"])

    encoder = Wrapper(create_resnet(is_trained=True), nn.Linear(16, 7))
    with register_optimizer_step_pre_hook(record_rates):
        egoview.train(hint_panorama_directory, tmp_path, encoder=encoder, finetune=2, steps=2)
    assert rates_by_shape[16, 16, 3, 3] == pytest.approx(0.05 * rates_by_shape[7, 16])


@pytest.mark.parametrize(
    ("name", "size", "expected_side"),
    [
        ("timm:coatnet_pico_rw_224", 112, 128),
        ("timm:inception_v3", 64, 299),
        ("torchvision:vit_h_14", 64, 518),
    ],
)
def test_backbone_takes_nearest_size_at_which_it_runs(name, size, expected_side):
    with torch.device("meta"):
        encoder = egoview.load_encoder(name, size=size, pretrained=False)
    assert encoder.config["size"] == [expected_side] * 2
