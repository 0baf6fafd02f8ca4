"""In MMEngine's Python style, which names classes and functions themselves."""

from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import DefaultSampler, default_collate
from my_toys import Brightness, Pictures, Tagger

model = {"type": Tagger, "pad_token_id": 0}
train_dataloader = {
    "dataset": {
        "type": Pictures,
        "data_root": "pictures",
        "ann_file": "list.txt",
        "pipeline": [{"type": LoadImageFromFile}, {"type": Brightness}],
    },
    "sampler": {"type": DefaultSampler},
    "collate_fn": {"type": default_collate},
    "batch_size": 4,
}
test_dataloader = train_dataloader
test_cfg = {}
test_evaluator = []
train_cfg = {"by_epoch": True, "max_epochs": 1}
optim_wrapper = {"optimizer": {"type": "SGD", "lr": 0.0}}
