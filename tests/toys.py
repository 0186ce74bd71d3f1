"""Small networks and pictures whose answers are known."""

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import transforms
from torchvision.models import VisionTransformer

import trance_lib as tl
from trance_lib.reducers import Context

TRANSFORM = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
NAMES = ["red", "green", "blue"]


def fill(network, seed=0):
    """Weights from NumPy's legacy generator, whose stream never changes: saved files depend on them."""
    generator = np.random.RandomState(seed)
    for weights in network.parameters():
        spread = (2 / weights[0].numel()) ** 0.5 if weights.ndim > 1 else 0.1
        weights.data = torch.from_numpy(generator.normal(0, spread, weights.shape)).float()
    return network


def small_cnn(seed=0, classes=3):
    body = nn.Sequential(nn.Conv2d(3, 12, 3, 2, 1), nn.ReLU(), nn.Conv2d(12, 24, 3, 4, 1), nn.ReLU())
    return fill(nn.Sequential(body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, classes)), seed)


def small_model(seed=0, layer=None):
    return tl.load_model(small_cnn(seed), layer, transform=TRANSFORM, class_names=NAMES)


def colour_model():
    """Twelve channels, four for each colour. The logit of "red" is 6·red − 2·blue + 1, over the mean intensities."""
    detect, decide = nn.Conv2d(3, 12, 1, bias=False), nn.Linear(12, 3)
    detect.weight.data = torch.eye(3).repeat_interleave(4, 0)[..., None, None]
    decide.weight.data = torch.tensor([[6.0, 0, -2], [0, 6, 0], [0, 0, 6]]).repeat_interleave(4, 1) / 4
    decide.bias.data = torch.ones(3)
    network = nn.Sequential(detect, nn.AvgPool2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), decide)
    return tl.load_model(network, transform=TRANSFORM, class_names=NAMES)


def tiles(count, seed=0):
    """Pictures of 4 x 4 tiles, each pure red, green or blue at some brightness."""
    generator, pictures = np.random.RandomState(seed), []
    for _ in range(count):
        colours = np.eye(3)[generator.choice(3, (4, 4), p=generator.dirichlet([1, 1, 1]))]
        pixels = (colours * generator.randint(60, 256, (4, 4, 1))).astype(np.uint8)
        pictures.append(Image.fromarray(pixels.repeat(8, 0).repeat(8, 1)))
    return pictures


def write_tiles(folder, count, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for i, picture in enumerate(tiles(count, seed)):
        picture.save(folder / f"{i:03}.png")
    return folder


def context_for(rows, seed=0, per_image=10):
    return Context(torch.arange(len(rows)) // per_image, seed)


def low_rank_rows(seed, n=300, channels=40, rank=5, noise=0.05):
    generator = np.random.default_rng(seed)
    codes, vectors = (generator.gamma(0.5, size=shape) for shape in [(n, rank), (rank, channels)])
    return torch.from_numpy(codes @ vectors + noise * generator.random((n, channels))).float()


def softmax_cnn():
    return nn.Sequential(*small_cnn(), nn.Softmax(1))


def torchvision_vit():
    sizes = {"num_layers": 3, "num_heads": 2, "hidden_dim": 24, "mlp_dim": 48}
    return fill(VisionTransformer(32, 8, num_classes=3, **sizes))


def hugging_face_vit(folder, names=("red", "green"), processor=True, shard="1GB", dtype=torch.float32, **options):
    import transformers

    transformers.logging.disable_progress_bar()
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.ViTConfig(**sizes, image_size=32, patch_size=8, id2label=dict(enumerate(names)), **options)
    network = fill(transformers.ViTForImageClassification(config)).to(dtype).eval()
    network.save_pretrained(folder, max_shard_size=shard)
    if processor:
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return network
