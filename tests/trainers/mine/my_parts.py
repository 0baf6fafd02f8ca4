"""A user's own MMEngine components, written with no knowledge of the framework."""

import torch
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.registry import DATASETS, METRICS, MODELS


@DATASETS.register_module()
class NoisyDigits(torch.utils.data.Dataset):
    def __init__(self, path, start, stop):
        self.pixels, self.labels = (tensor[start:stop] for tensor in torch.load(path))

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.pixels[index] + torch.randn(64) * self.noise, self.labels[index]

    @property
    def noise(self):
        return 0.1 * (len(self) > 100)


@MODELS.register_module()
class Perceptron(BaseModel):
    def __init__(self, width):
        super().__init__()
        layers = [torch.nn.Linear(64, width), torch.nn.BatchNorm1d(width), torch.nn.ReLU(), torch.nn.Dropout(0.2)]
        self.layers = torch.nn.Sequential(*layers, torch.nn.Linear(width, 10))

    def forward(self, pixels, labels, mode):
        logits = self.layers(pixels)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels)} if mode == "loss" else (logits, labels)


@METRICS.register_module()
class Hits(BaseMetric):
    def process(self, data_batch, data_samples):
        logits, labels = data_samples
        self.results += (logits.argmax(1) == labels).tolist()

    def compute_metrics(self, results):
        return {"accuracy": sum(results) / len(results)}
