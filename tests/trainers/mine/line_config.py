custom_imports = {"imports": ["my_toys"]}
model = {"type": "Line", "drop_path": 0.0, "token_dims": 4}
train_dataloader = {
    "dataset": {"type": "Points"},
    "sampler": {"type": "DefaultSampler"},
    "collate_fn": {"type": "default_collate"},
    "batch_size": 4,
}
val_dataloader = {
    "dataset": {"type": "Points", "sign": -1},
    "sampler": {"type": "DefaultSampler", "shuffle": False},
    "collate_fn": {"type": "default_collate"},
    "batch_size": 16,
}
val_evaluator = {"type": "MeanError"}
val_cfg = {}
train_cfg = {"by_epoch": True, "max_epochs": 1}
optim_wrapper = {"optimizer": {"type": "SGD", "lr": 0.01}}
