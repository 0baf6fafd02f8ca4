# Needs the extra `mmcv`.
type: mmcv
config: null  # an MMEngine config of your own; without one, the images in data.train are classified
cfg_options: {}  # overrides the config's keys
epochs: null  # by default the config's own schedule, or 10
base_model: null  # a model reference whose weights to start from
export_pth: false  # also export a weights-only model.pth for OpenMMLab's tools
seed: null  # by default the config's, or 0

# The rest describes the built-in classifier.
model:
  type: ConvClassifier
pipeline:
  - {type: LoadImageFromFile}
  - {type: Resize, scale: [32, 32]}
  - {type: Normalize, mean: [127.5, 127.5, 127.5], std: [127.5, 127.5, 127.5]}
train_pipeline: null  # the pipeline with augmentation, for training only
optimizer: {type: AdamW, lr: 0.001}
scheduler: {type: ExponentialLR, gamma: 0.85}
batch_size: 64
workers: 0  # loader processes
