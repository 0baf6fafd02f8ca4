custom_imports = {"imports": ["my_parts"]}
model = {"type": "Perceptron", "width": 32}
train_dataloader = {
    "dataset": {"type": "NoisyDigits", "path": "digits.pt", "start": 0, "stop": 320},
    "sampler": {"type": "DefaultSampler", "shuffle": True},
    "collate_fn": {"type": "default_collate"},
    "batch_size": 32,
}
val_dataloader = {
    "dataset": {"type": "NoisyDigits", "path": "digits.pt", "start": 320, "stop": 400},
    "sampler": {"type": "DefaultSampler", "shuffle": False},
    "collate_fn": {"type": "default_collate"},
    "batch_size": 40,
}
val_evaluator = {"type": "Hits"}
val_cfg = {}
train_cfg = {"by_epoch": True, "max_epochs": 3}
optim_wrapper = {"optimizer": {"type": "Adam", "lr": 0.01}, "accumulative_counts": 2}
param_scheduler = [
    {"type": "LinearLR", "start_factor": 0.1, "by_epoch": False, "end": 12},
    {"type": "MultiStepLR", "milestones": [1, 2], "gamma": 0.5},
]
custom_hooks = [{"type": "EMAHook", "momentum": 0.1}]
