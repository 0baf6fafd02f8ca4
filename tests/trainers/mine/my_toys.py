"""Tiny MMEngine components: a regression on rows that a file lists, and a classifier of images."""

import json
from pathlib import Path

import torch
from mmcv.transforms import BaseTransform
from mmengine.dataset import BaseDataset
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.registry import DATASETS, HOOKS, METRICS, MODELS, TRANSFORMS
from torch.nn import functional


@MODELS.register_module()
class Line(BaseModel):
    def __init__(self, drop_path=0.0, token_dims=4, init_cfg=None, **_):
        super().__init__(init_cfg=init_cfg)
        self.layers = torch.nn.Sequential(torch.nn.Dropout(drop_path), torch.nn.Linear(token_dims, 1))

    def forward(self, x, y, mode):
        errors = (self.layers(x)[:, 0] - y) ** 2
        return {"loss": errors.mean()} if mode == "loss" else errors.tolist()


@MODELS.register_module()
class Eager(Line):
    """Loads its starting weights while it is built."""

    def __init__(self, **options):
        super().__init__(**options)
        self.init_weights()


@DATASETS.register_module()
class Points(torch.utils.data.Dataset):
    """With `sign=-1`, training makes the loss on it worse."""

    def __init__(self, sign=1, root=None, notes=None, **_):
        self.x, self.sign = torch.randn(16, 4, generator=torch.Generator().manual_seed(0)), sign
        self.slope = json.loads(Path(root, notes).read_text()) if root else 3

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return {"x": self.x[index], "y": self.sign * self.slope * self.x[index].sum()}


@DATASETS.register_module()
class FiledPoints(Points):
    """Finds the file with its slope by a pattern, a stem, a list or no setting, and may cache its samples."""

    def __init__(self, pattern=None, stem=None, listing=None, cache=None, **_):
        super().__init__()
        self.file = Path(listing).read_text().split()[0] if listing else f"{stem or 'notes/slope'}.json"
        self.file, self.cache = next(Path().glob(pattern)) if pattern else self.file, cache

    def __getitem__(self, index):
        cached = Path(self.cache or "", f"shard{index % 2}", f"{index}.pt")
        if self.cache and cached.exists():
            return torch.load(cached)
        sample = {"x": self.x[index], "y": json.loads(Path(self.file).read_text()) * self.x[index].sum()}
        if self.cache:
            cached.parent.mkdir(parents=True, exist_ok=True)
            torch.save(sample, cached)
        return sample


@METRICS.register_module()
class MeanError(BaseMetric):
    default_prefix = "m"

    def process(self, batch, errors):
        self.results += errors

    def compute_metrics(self, errors):
        return {"loss": sum(errors) / len(errors)}


@HOOKS.register_module()
class Tally(Hook):
    """Counts in a field of its own, and writes the count to a file."""

    def __init__(self, out="tally.txt"):
        self.out, self.seen = out, 0

    def after_train_iter(self, runner, **_):
        self.seen += 1
        Path(self.out).write_text(str(self.seen))


@HOOKS.register_module()
class SavedTally(Tally):
    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


@DATASETS.register_module()
class Pictures(BaseDataset):
    METAINFO = {"classes": ["a", "b", "c", "d"]}  # noqa: RUF012

    def load_data_list(self):
        names = Path(self.ann_file).read_text().split()
        return [{"img_path": f"{self.data_root}/{name}", "gt_label": n % 4} for n, name in enumerate(names)]


@TRANSFORMS.register_module()
class Brightness(BaseTransform):
    def transform(self, results):
        return {"x": torch.tensor([results["img"].mean() / 255]).float(), "y": results["gt_label"]}


@MODELS.register_module()
class Tagger(BaseModel):
    def __init__(self, gives="logits", pad_token_id=0, **_):
        super().__init__()
        self.head, self.gives = torch.nn.Linear(1, 4), gives
        torch.nn.init.constant_(self.head.weight, 0.1)
        self.head.bias.data = torch.tensor([0.2, 0.3, 0.4, 0.5]) + pad_token_id

    def forward(self, x, y, mode):
        logits, tags = self.head(x), torch.tensor([1.0, 0, 0, 1]).expand(len(x), 4)
        if mode == "loss" and self.gives == "tag_logits":
            return {"loss": functional.binary_cross_entropy_with_logits(logits, tags)}
        if mode == "loss":
            return {"loss": functional.cross_entropy(logits, y)}
        if self.gives == "boxes":
            return [{"boxes": row} for row in logits]
        return {"tags": tags, "samples": [{"pred_score": row} for row in tags]}.get(self.gives, logits)
