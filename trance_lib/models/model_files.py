"""The files that a named network is read from, which no output may replace."""

import json
from pathlib import Path
from urllib.parse import urlparse

import torch

# What timm, transformers and peft call the files that they look for.
_USUAL_WEIGHTS = ("model*", "pytorch_model*", "pytorch_weights*", "adapter_model*", "open_clip_*")


def folder_files(folder: Path) -> list[Path]:
    """Its weights, shards and settings. Where no file has a usual name, timm takes any."""
    weights = [path for pattern in _USUAL_WEIGHTS for path in folder.glob(pattern)] or list(folder.glob("*"))
    for index in folder.glob("*.index.json"):
        weights += shards_of(index)
    return sorted({path.resolve() for path in [*weights, *folder.glob("*config.json")] if path.is_file()})


def shards_of(index: Path) -> list[Path]:
    """The files that an index of shards lists."""
    return [index.parent / name for name in sorted(set(json.loads(index.read_bytes()).get("weight_map", {}).values()))]


def downloaded_files(repository: str | None, url: str | None = None) -> list[Path]:
    """What the Hub's cache holds of a repository, and PyTorch's of an address."""
    from huggingface_hub.constants import HF_HUB_CACHE

    name = (repository or "").partition("@")[0].replace("/", "--")
    files = list(Path(HF_HUB_CACHE, f"models--{name}").glob("snapshots/*/*"))
    return files + [Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)] if url else files


def files_named(name: str) -> list[Path]:
    """Of a model that is given as a folder or by its id on the Hub."""
    place = name.rpartition(":")[2] if name.startswith(("hf-hub:", "hf_hub:")) else name.removeprefix("local-dir:")
    folder = Path(place).expanduser()
    return folder_files(folder) if folder.is_dir() else downloaded_files(place)
