# An unconditional DDPM on the images in data.train. Needs the extra `diffusers`.
type: diffusers
epochs: 10
batch_size: 32
accumulation: 1  # batches for each update of the weights
learning_rate: 0.001
warmup: 20  # updates over which the rate rises
ema_decay: 0.9999  # the limit for the moving average that is exported
image_size: null  # by default the images' own, up to 64
channels: null  # 1 or 3; by default 1 if all images are grey
shuffle: true
flip: false  # mirror each image by chance
seed: 0
workers: 0  # loader processes
unet:  # arguments of UNet2DModel
  block_out_channels: [32, 64, 64]
  layers_per_block: 1
  dropout: 0.0
scheduler: {}  # arguments of DDPMScheduler
samples:  # grids in the run's output/samples
  count: 16  # 0 turns them off
  steps: 50
  every_n_epochs: 1
