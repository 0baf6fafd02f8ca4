# Needs the extra `transformers`. With data.text it learns from that column, and without it from a folder of images.
type: transformers
model: null  # the pretrained model: a Hub id, a folder or a storage URL
revision: null  # a commit, tag or branch on the Hub; by default main
base_model: null  # a model reference to go on from, in place of `model`
epochs: 3
max_length: null  # tokens for each text; by default the model's limit, and at most 512
augment: []  # for training images: flip, crop
dtype: float32  # of the weights; or bfloat16
args: {}  # TrainingArguments, such as learning_rate
lora: null  # LoraConfig's settings, such as r; null trains all weights
