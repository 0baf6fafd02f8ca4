"""Tiny pretrained models with random weights, and texts for them to learn from."""

import csv
import random

import pytest

GOOD = ["good", "great", "fine", "lovely"]
BAD = ["bad", "awful", "poor", "dull"]
OTHERS = ["the", "film", "was", "a", "plot", "and", "very", "cast", "story", "it", "is", "so"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
LONGEST = 24
AS_JSON = "task.format=json"


def write_reviews(path, count, seed=0):
    """Reviews whose one adjective gives their mood, and with it their price."""
    draws = random.Random(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "review", "mood", "price"])
        for number in range(count):
            is_good = draws.random() < 0.5
            words = [*draws.choices(OTHERS, k=draws.randint(3, 8)), draws.choice(GOOD if is_good else BAD)]
            draws.shuffle(words)
            writer.writerow([number, " ".join(words), "happy" if is_good else "sad", 30000.5 + 10000 * is_good])
    return path


def save(folder, build, processor):
    import torch

    with torch.random.fork_rng():
        torch.manual_seed(0)
        build().save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def reviews_at():
    return write_reviews


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    return write_reviews(tmp_path_factory.mktemp("texts") / "reviews.csv", 160)


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """As such models come: with the head for masked words, and without a pooler."""
    from transformers import BertConfig, BertForMaskedLM, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *GOOD, *BAD, *OTHERS]
    config = BertConfig(vocab_size=len(words), max_position_embeddings=LONGEST, initializer_range=0.1, **SMALL)
    tokenizer = BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    return save(tmp_path_factory.mktemp("bert"), lambda: BertForMaskedLM(config), tokenizer)


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    """Like the real one, its tokenizer has no token to pad with, and adds none to a text."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    words = ["<end>", "<unk>", *GOOD, *BAD, *OTHERS]
    by_word = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    by_word.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=by_word, eos_token="<end>", unk_token="<unk>")
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": LONGEST}
    config = GPT2Config(vocab_size=len(words), bos_token_id=0, eos_token_id=0, **sizes)
    return save(tmp_path_factory.mktemp("gpt2"), lambda: GPT2LMHeadModel(config), tokenizer)


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    """It has a head already, for three other classes."""
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessorPil

    config = ViTConfig(image_size=8, patch_size=4, num_labels=3, hidden_dropout_prob=0.1, **SMALL)
    processor = ViTImageProcessorPil(size={"height": 8, "width": 8})
    return save(tmp_path_factory.mktemp("vit"), lambda: ViTForImageClassification(config), processor)


@pytest.fixture(scope="session")
def on_texts(bert, reviews):
    """The overrides that fine-tune a classifier of the reviews' moods."""
    data = [f"data.train={reviews}", "data.text=review", "data.label=mood"]
    args = ["trainer.args.learning_rate=0.01", "trainer.args.per_device_train_batch_size=16"]
    return ["trainer=transformers", f"trainer.model={bert}", *data, *args, "trainer.epochs=2", AS_JSON]


@pytest.fixture(scope="session")
def on_images(vit, digits):
    """The overrides that fine-tune a classifier of some zeros and ones."""
    args = ["trainer.args.learning_rate=0.01", "trainer.args.per_device_train_batch_size=8"]
    return ["trainer=transformers", f"trainer.model={vit}", f"data.train={digits}/[01]*/*[05].png", *args, AS_JSON]
