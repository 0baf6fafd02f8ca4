"""Guesses from a key and its value whether it holds a secret.

These rules are the safety net for values that no annotation declares secret.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

CREDENTIAL_KEYS = frozenset(
    """
    access_key access_key_id access_token account_key api_key api_secret api_token auth auth_token authorization
    aws_access_key_id aws_secret_access_key aws_session_token bearer_token client_secret connection_string credential
    credentials hf_token hub_token passphrase passwd password private_key sas_token secret secret_access_key secret_key
    session_token token use_auth_token
    """.split()  # noqa: SIM905
)
"""The exact keys that name a credential. It grants access and shapes no model, so it is never stored."""
PASSWORD_WORDS = frozenset({"passphrase", "passwd", "password", "secret"})
_CREDENTIAL_SUFFIXES = tuple(f"_{key}" for key in CREDENTIAL_KEYS - {"auth", "authorization", "token"})
"""What marks a credential at the end of a longer key. There the other three are ordinary, as in `pad_token`."""
ACCESS_WORD = (
    r"((^|_)(secret|password|passwd|passphrase|token|credentials?|auth|authorization|cookie|headers|sas"
    r"|connection_string)(?=$|_)|(access|account|api|private|customer|subscription)_?key(_id)?)"
)
_OTHER_SPELLING = r"(^|_)(pass|pwd|secrets|passwords|tokens|cookies)$"
PATH_WORDS = frozenset({"dir", "file", "path"})
DESCRIBING_WORDS = PATH_WORDS | {"column", "dim", "dims", "kind", "length", "method", "mode", "name", "size", "type"}
"""Last words of a name that describes a secret and holds none, as `token_length` does."""
_TOKENIZER_KEYS = frozenset(f"{kind}_token" for kind in ("bos", "cls", "eos", "mask", "pad", "sep", "unk"))

_WORD = re.compile(r"(?:(?:[A-Z]?[a-z]{2,15}|[A-Z]{1,12}){1,4}+|[a-z])?+\d{0,4}")
_SPECIAL_TOKEN = re.compile(r"\[[^\[\]]{1,24}\]|<[^<>]{1,24}>")
_BASE_64 = re.compile(r"[A-Za-z0-9+/=]{16,}")
_LONGEST_COINCIDENCE = 16
_SHORTEST_GENERATED = 8
_SMALLEST_SECRET_NUMBER = 100


def is_credential(name: str) -> bool:
    """Whether a key is one of `CREDENTIAL_KEYS` in any spelling, also after a prefix, as in `wandb_api_key`."""
    name = snake_case(name)
    return name in CREDENTIAL_KEYS or name.endswith(_CREDENTIAL_SUFFIXES)


def grants_access(name: str) -> bool:
    """Whether a key ends in a word for a credential. This is wider than `is_credential`, and includes `num_token`."""
    name = snake_case(name)
    return name == "key" or (name not in _TOKENIZER_KEYS and bool(re.search(f"{ACCESS_WORD}$", name)))


def snake_case(name: str) -> str:
    """A key in one spelling, so that `apiKey` and `API-KEY` are both `api_key`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _is_words(text: str) -> bool:
    """Whether a text reads as people write, as `Default` and `late-2024` do, and no generated key does."""
    return all(_WORD.fullmatch(word) for word in re.split(r"[-_./:, ]", text))


def is_everyday(text: str) -> bool:
    """Whether a text is short and made of words, so that another value could equal it by chance."""
    return len(text) <= _LONGEST_COINCIDENCE and _is_words(text)


def looks_generated(text: str) -> bool:
    """Whether a text holds a long run of letters and digits that is no word."""
    return any(len(run) >= _SHORTEST_GENERATED and not _WORD.fullmatch(run) for run in re.findall("[A-Za-z0-9]+", text))


def is_plain(text: str) -> bool:
    """Whether a text is a few words without digits, as a choice such as `pooling` is."""
    return is_everyday(text) and not re.search(r"\d", text)


def is_path(text: str) -> bool:
    """Whether a text is an absolute path, and not a key that begins with a slash, as one AWS key in 64 does."""
    is_key = _BASE_64.fullmatch(text) and looks_generated(text) and not os.path.exists(text)  # noqa: PTH110
    return os.path.isabs(text) and not is_key  # noqa: PTH117


def is_secret_variable(name: str, value: str) -> bool:
    """Whether an environment variable holds a secret, and not just the path to one."""
    return is_secret(name, value) and not is_path(value)


def is_secret(name: str, value: object) -> bool:
    """Whether a key and its value show clear signs of a secret.

    This is the strict rule, for values that code may read back and that must therefore stay usable.
    """
    if value is None or isinstance(value, bool):
        return False
    if isinstance(value, int | float):
        return (is_credential(name) or name == "key") and abs(value) >= _SMALLEST_SECRET_NUMBER
    name = snake_case(name)
    words = name.split("_")
    is_special_token = "token" in words and isinstance(value, str) and _SPECIAL_TOKEN.fullmatch(value)
    if is_special_token and (name == "token" or not is_credential(name)):
        return False
    if grants_access(name):
        return True
    if name in _TOKENIZER_KEYS or words[-1] in PATH_WORDS or not re.search(ACCESS_WORD, name):
        return False
    if isinstance(value, list | tuple):
        return any(is_secret(name, item) for item in value if isinstance(item, str))
    if not isinstance(value, str):
        return False
    if words[-1] in DESCRIBING_WORDS:
        return looks_generated(value)
    # `auth_provider` and `github_token_ci` differ only in their values.
    return bool(PASSWORD_WORDS.intersection(words)) or not is_plain(value)


def may_be_secret(name: str, value: object) -> bool:
    """Whether a key so much as mentions a secret.

    This is the loose rule, for values that are only shown, where hiding too much does no harm.
    """
    name = snake_case(name)
    if value is None or isinstance(value, bool) or name.removesuffix("_id") in _TOKENIZER_KEYS:
        return False
    if isinstance(value, int | float):
        is_large = abs(value) >= _SMALLEST_SECRET_NUMBER
        return is_large and name.rpartition("_")[2] not in DESCRIBING_WORDS and bool(re.search(ACCESS_WORD, name))
    return bool(re.search(f"{ACCESS_WORD}|{_OTHER_SPELLING}", name))


def leaves(value: Any) -> Iterator[Any]:
    """The single values in nested mappings and lists."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)
    else:
        yield value
