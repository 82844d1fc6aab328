"""Local training in the style of Flower's PyTorch quickstart."""

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from fedrnc.learning.models import Classifier
from fedrnc.maths import Array
from fedrnc.settings.sections import Train


class Pictures(Dataset):
    """In memory and decoded, which spares it work that the quickstart has."""

    def __init__(self, images: Array, labels: Array, train: Train) -> None:
        self.images, self.labels = images, labels
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(
                    images.shape[1], train.shift, padding_mode="edge"
                ),
                transforms.RandomHorizontalFlip(0.5 if train.flip else 0),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.5] * 3),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[row])), int(self.labels[row])


def plain(model: Classifier) -> nn.Module:
    """The same layers as most people write them, over floats with channels first."""
    layers = nn.Sequential(model.backbone, model.head)
    return layers.to(memory_format=torch.contiguous_format)


def fit(
    model: nn.Module, images: Array, labels: Array, train: Train, device: str = "cpu"
) -> float:
    loader = DataLoader(Pictures(images, labels, train), train.batch_size, shuffle=True)
    model.to(device).train()
    optimizer = torch.optim.SGD(
        model.parameters(), train.lr, train.momentum, weight_decay=train.weight_decay
    )
    total = 0.0
    for _ in range(train.epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            outputs = model(inputs.to(device))
            loss = nn.functional.cross_entropy(outputs, targets.to(device))
            loss.backward()
            optimizer.step()
            total += loss.item()
    return total / (train.epochs * len(loader))
