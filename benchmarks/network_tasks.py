"""The networks of networks.py: a model, its data and the length of its run."""

import ast
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics

import data_sets
import numpy as np
import torch
from sklearn.preprocessing import scale
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ("asyncio", "email", "http", "importlib", "logging", "unittest", "urllib", "xml")


@dataclass
class Task:
    """The last `held_out` rows give the score. With `l2` the score is the training objective instead."""

    build: Callable[[], nn.Module]
    inputs: Tensor
    targets: Tensor
    steps: int
    batch: int
    held_out: int = 5000
    criterion: Callable[[Tensor, Tensor], Tensor] = cross_entropy
    l2: float = 0.0
    # Where the search for Adam's and SGD's rates starts.
    first_rates: tuple[float, float] = (0.01, 0.1)

    def loss(self, model: nn.Module, rows: Tensor) -> Tensor:
        loss = self.criterion(model(self.inputs[rows]), self.targets[rows])
        if self.l2:
            loss = loss + self.l2 / 2 * sum(weights.square().sum() for weights in model.parameters())
        return loss


def _shuffled(inputs: np.ndarray, targets: np.ndarray) -> tuple[Tensor, Tensor]:
    order = np.random.default_rng(0).permutation(len(targets))
    first, second = (torch.tensor(array[order]) for array in (inputs, targets))
    return tuple(part.float() if part.is_floating_point() else part.long() for part in (first, second))


def _perceptron(*sizes: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    model = nn.Sequential()
    for before, after in pairwise(sizes):
        model.extend([nn.Linear(before, after), activation()])
    return model[:-1]


def convolutions(folder: Path | None) -> Task:
    """MNIST, three convolutions"""

    def build() -> nn.Module:
        model = nn.Sequential(nn.Unflatten(1, (1, 28, 28)))
        for before, after in pairwise((1, 16, 32, 32)):
            model.extend([nn.Conv2d(before, after, 3, stride=2), nn.GroupNorm(4, after), nn.ReLU()])
        return model.extend([nn.Flatten(), nn.Linear(128, 10)])

    return Task(build, *_shuffled(*data_sets.mnist(folder)), steps=500, batch=32)


def regression(folder: Path | None) -> Task:
    """House prices in dollars, 2 x 100 units"""
    X, dollars = data_sets.housing(folder)
    data = _shuffled(scale(X), dollars[:, None])
    return Task(
        lambda: _perceptron(X.shape[1], 100, 100, 1),
        *data,
        steps=1500,
        batch=64,
        criterion=mse_loss,
        first_rates=(0.3, 1e-8),
    )


def embeddings(folder: Path | None) -> Task:
    """Ratings of lecturers, 4,000 embeddings"""
    indicators, ratings = data_sets.ratings(folder)
    codes = indicators.indices.reshape(len(ratings), -1)

    def build() -> nn.Module:
        table = nn.Embedding(indicators.shape[1], 16)
        return nn.Sequential(table, nn.Flatten(), _perceptron(16 * codes.shape[1], 32, 1))

    data = _shuffled(codes, ratings[:, None])
    return Task(build, *data, steps=800, batch=256, criterion=mse_loss, first_rates=(0.03, 0.03))


class _LanguageModel(nn.Module):
    def __init__(self, context: int, width: int = 64) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(128, width), nn.Embedding(context, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 128))
        self.future = torch.ones(context, context, dtype=torch.bool).triu(1)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.tokens(tokens) + self.positions.weight
        for block in self.blocks:
            hidden = block(hidden, self.future, is_causal=True)
        return self.head(hidden).mT


def transformer(_: Path | None, context: int = 24) -> Task:
    """Next letter of Python's manual, 2 blocks"""
    text = np.frombuffer(" ".join(" ".join(topics.values()).split()).encode("ascii", "ignore"), np.uint8)
    lines = text[: len(text) // (context + 1) * (context + 1)].reshape(-1, context + 1)
    data = _shuffled(lines[:, :-1], lines[:, 1:])
    return Task(lambda: _LanguageModel(context), *data, 400, 12, held_out=500, first_rates=(0.01, 0.3))


def long(folder: Path | None) -> Task:
    """Forest cover, 2 x 64 units"""
    X, kinds = data_sets.covtype(folder)
    data = _shuffled(scale(X), kinds - 1)
    return Task(lambda: _perceptron(X.shape[1], 64, 64, 7), *data, steps=20_000, batch=64, held_out=20_000)


def wide(folder: Path | None) -> Task:
    """MNIST, 2,048 units"""
    X, digits = data_sets.mnist(folder)
    return Task(lambda: _perceptron(X.shape[1], 2048, 10), *_shuffled(X, digits), steps=250, batch=128)


def svrg_paper(folder: Path | None) -> Task:
    """Johnson and Zhang's: MNIST, 100 sigmoid units, l2"""
    X, digits = data_sets.mnist(folder)

    def build() -> nn.Module:
        return _perceptron(X.shape[1], 100, 10, activation=nn.Sigmoid)

    return Task(build, *_shuffled(X, digits), steps=6000, batch=10, held_out=0, l2=1e-4)


def _docstrings(package: str) -> set[str]:
    """The first line of each docstring in a package of the standard library."""
    found = set()
    for file in (Path(sysconfig.get_path("stdlib")) / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and (text := ast.get_docstring(node)):
                found.add(text.splitlines()[0])
    return found


class _Classifier(nn.Module):
    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.encoder = AutoModel.from_pretrained(PRETRAINED, add_pooling_layer=False).train()
        self.head = nn.Linear(self.encoder.config.hidden_size, len(PACKAGES))

    def forward(self, tokens: Tensor) -> Tensor:
        present = tokens != self.encoder.config.pad_token_id
        hidden = self.encoder(tokens, attention_mask=present).last_hidden_state
        return self.head((hidden * present[..., None]).sum(1) / present.sum(1, keepdim=True))


def fine_tuning(_: Path | None) -> Task:
    """all-MiniLM-L6-v2, which package a docstring is from"""
    from transformers import AutoTokenizer, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    pairs = [(text, label) for label, name in enumerate(PACKAGES) for text in sorted(_docstrings(name))]
    texts, labels = zip(*pairs, strict=True)
    tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
    tokens = tokenizer(list(texts), padding="max_length", truncation=True, max_length=12)["input_ids"]
    data = _shuffled(np.array(tokens), np.array(labels))
    return Task(_Classifier, *data, steps=50, batch=16, held_out=300, first_rates=(3e-4, 0.03))


TASKS = {
    task.__name__.replace("_", "-"): task
    for task in (convolutions, regression, embeddings, transformer, wide, svrg_paper, fine_tuning, long)
}
