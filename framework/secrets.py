"""Recognises secrets in settings, URLs and the environment, and keeps them out of text.

`redact` and `mask` are for what people read. `without_credentials` is for what code reads back.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

MASK = "***"

CREDENTIAL_KEYS = frozenset(
    """
    access_key access_key_id access_token account_key api_key api_secret api_token auth auth_token authorization
    aws_access_key_id aws_secret_access_key aws_session_token bearer_token client_secret connection_string credential
    credentials hf_token hub_token passphrase passwd password private_key sas_token secret secret_access_key secret_key
    session_token token use_auth_token
    """.split()  # noqa: SIM905
)
"""The exact keys whose text is a credential. It grants access and shapes no model, so it is never stored."""

_PASSWORD_WORDS = frozenset({"passphrase", "passwd", "password", "secret"})
_CREDENTIAL_ENDINGS = tuple(f"_{key}" for key in CREDENTIAL_KEYS - {"auth", "authorization", "token"})
"""After a prefix those three are ordinary words, as in `pad_token`."""
_ACCESS_WORD = (
    r"((^|_)(secret|password|passwd|passphrase|token|credentials?|auth|authorization|cookie|headers|sas"
    r"|connection_string)(?=$|_)|(access|account|api|private|customer|subscription)_?key(_id)?)"
)
_OTHER_SPELLING = r"(^|_)(pass|pwd|secrets|passwords|tokens|cookies)$"
_PLACE_WORDS = frozenset({"dir", "file", "path"})
_DESCRIBING_WORDS = _PLACE_WORDS | {"column", "dim", "dims", "kind", "length", "method", "mode", "name", "size", "type"}
"""A name that ends in one of these tells about a secret, and holds none."""
_TOKENIZER_KEYS = frozenset(f"{kind}_token" for kind in ("bos", "cls", "eos", "mask", "pad", "sep", "unk"))
_SIGNING_PARAMETERS = frozenset({"code", "key", "pass", "pw", "pwd", "sig", "signature"})

_WORD = re.compile(r"(?:(?:[A-Z]?[a-z]{2,15}|[A-Z]{1,12}){1,4}+|[a-z])?+\d{0,4}")
_BASE_64 = re.compile(r"[A-Za-z0-9+/=]{16,}")
_USER_INFO = re.compile(r"(?<=://)([^/\s:@\[\]]*:(?!\d+/)[^\s@]*(?:@[^/\s@]*)*|[^/\s@]+)@")
_QUERY = re.compile(r"(https?://[^\s?'\"]*)\?([^\s'\"]+)")
# Shorter values turn up in ordinary text, so they are masked by their key alone.
_SHORTEST_REDACTED = 6
_LONGEST_COINCIDENCE = 16
_SHORTEST_GENERATED = 8
_SMALLEST_SECRET_NUMBER = 100
_ONLY_SHOWN = ("data.options", "hooks", "publishing", "storage", "vars")
"""The parts of a stored configuration that no code reads back, so that hiding too much there does no harm."""

_known: set[str] = set()
_unmistakable: set[str] = set()
"""The known secrets that a column, a class or a file is not named after by chance."""


def remember(secret: object) -> None:
    """Have `redact` hide this value from now on."""
    if len(text := str(secret)) >= _SHORTEST_REDACTED:
        _known.update((text, unquote(text)))
        if not _is_everyday(text):
            _unmistakable.update((text, unquote(text)))


def remember_environment() -> None:
    for name, value in os.environ.items():
        if _is_secret_variable(name, value):
            remember(value)


def remember_interpolated(variable: str) -> None:
    """A secret that the settings take from the environment is no coincidence there, whatever it looks like."""
    value = os.environ.get(variable, "")
    if _is_secret_variable(variable, value) and len(value) >= _SHORTEST_REDACTED:
        _known.add(value)
        _unmistakable.add(value)
    elif _may_be_secret(variable, value) and not _is_path(value):
        _remember_doubtful(variable, value)


def is_credential(name: str) -> bool:
    """Whether a key is one of `CREDENTIAL_KEYS` in any spelling, also after a prefix, as in `wandb_api_key`."""
    name = _snake_case(name)
    return name in CREDENTIAL_KEYS or name.endswith(_CREDENTIAL_ENDINGS)


def grants_access(name: str) -> bool:
    """Whether a key ends in a word for a credential. This is wider than `is_credential`, and takes in `num_token`."""
    name = _snake_case(name)
    return name == "key" or (name not in _TOKENIZER_KEYS and bool(re.search(f"{_ACCESS_WORD}$", name)))


def split_user_info(url: str) -> tuple[str, str, str]:
    """The URL without credentials, then the user and the password, either of which may be empty."""
    if not (found := _USER_INFO.search(url)):
        return url, "", ""
    user, _, password = found[1].partition(":")
    # Azure spells its location container@account, which is no secret.
    if not password and not url.startswith("http"):
        return url, "", ""
    remember(password or user)
    return url[: found.start()] + url[found.end() :], unquote(user), unquote(password)


def public_url(url: str) -> str:
    """The URL without credentials or a query, which may be signed."""
    return _QUERY.sub(r"\1", split_user_info(url)[0])


def redact(text: str) -> str:
    text = _QUERY.sub(rf"\1?{MASK}", text)
    text = _USER_INFO.sub(lambda found: f"{MASK}@" if ":" in found[1] else found[0], text)
    return _replaced(text, _known)


def mask(settings: Any) -> Any:
    """A copy of nested settings that is safe to show and store. The secrets in it are remembered.

    A value under an ordinary key stays usable: a URL only loses its credentials, and the label `species` stays
    even if some password happens to be that word.
    """
    _collect(settings)
    return _masked(settings)


def without_credentials(settings: Any) -> Any:
    """A copy of nested settings for code to read back: credentials are left out, and all else is unchanged.

    Unlike `mask`, it goes by a fixed list of keys and does not depend on the environment.
    """
    if isinstance(settings, Mapping):
        return {
            name: without_credentials(value)
            for name, value in settings.items()
            if not (is_credential(str(name)) and isinstance(value, str))
        }
    if isinstance(settings, list | tuple):
        return [without_credentials(item) for item in settings]
    return _unsigned(settings) if isinstance(settings, str) else settings


def _unsigned(url: str) -> str:
    """The URL without credentials. A query such as `?version=2` stays, since it says which file is meant."""

    def is_plain(query: str) -> bool:
        parameters = parse_qsl(query)
        return bool(parameters) and all(
            _is_everyday(value) and not grants_access(name) and name.lower() not in _SIGNING_PARAMETERS
            for name, value in parameters
        )

    return _QUERY.sub(lambda found: found[0] if is_plain(found[2]) else found[1], split_user_info(url)[0])


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _is_words(text: str) -> bool:
    """Whether a text reads as people write, as `Default` and `late-2024` do, and no generated key does."""
    return all(_WORD.fullmatch(word) for word in re.split(r"[-_./:, ]", text))


def _is_everyday(text: str) -> bool:
    return len(text) <= _LONGEST_COINCIDENCE and _is_words(text)


def _looks_generated(text: str) -> bool:
    """Whether it holds a long run of letters and digits that is no word."""
    return any(len(run) >= _SHORTEST_GENERATED and not _WORD.fullmatch(run) for run in re.findall("[A-Za-z0-9]+", text))


def _is_plain(text: str) -> bool:
    """Whether it is a few words without digits, as a choice such as `pooling` is."""
    return _is_everyday(text) and not re.search(r"\d", text)


def _is_path(text: str) -> bool:
    """One AWS key in 64 begins with a slash too."""
    is_key = _BASE_64.fullmatch(text) and _looks_generated(text) and not os.path.exists(text)  # noqa: PTH110
    return os.path.isabs(text) and not is_key  # noqa: PTH117


def _is_secret_variable(name: str, value: str) -> bool:
    return _is_secret(name, value) and not _is_path(value)


def _is_secret(name: str, value: object) -> bool:
    """The rule for a value that may be in use, so that it is hidden only if there is a sign of a secret."""
    if value is None or isinstance(value, bool):
        return False
    if isinstance(value, int | float):
        return (is_credential(name) or name == "key") and abs(value) >= _SMALLEST_SECRET_NUMBER
    if grants_access(name):
        return True
    name = _snake_case(name)
    words = name.split("_")
    if name in _TOKENIZER_KEYS or words[-1] in _PLACE_WORDS or not re.search(_ACCESS_WORD, name):
        return False
    if isinstance(value, list | tuple):
        return any(_is_secret(name, item) for item in value if isinstance(item, str))
    if not isinstance(value, str):
        return False
    if words[-1] in _DESCRIBING_WORDS:
        return _looks_generated(value)
    # `auth_provider` and `github_token_ci` differ only in their values.
    return bool(_PASSWORD_WORDS.intersection(words)) or not _is_plain(value)


def _may_be_secret(name: str, value: object) -> bool:
    """The rule for a value that is only shown: it is enough that its key mentions a secret."""
    name = _snake_case(name)
    if value is None or isinstance(value, bool) or name.removesuffix("_id") in _TOKENIZER_KEYS:
        return False
    if isinstance(value, int | float):
        is_large = abs(value) >= _SMALLEST_SECRET_NUMBER
        return is_large and name.rpartition("_")[2] not in _DESCRIBING_WORDS and bool(re.search(_ACCESS_WORD, name))
    return bool(re.search(f"{_ACCESS_WORD}|{_OTHER_SPELLING}", name))


def _remember_doubtful(name: str, value: object) -> None:
    """It may also be a column or a file that other settings name, and those must stay usable."""
    text, ending = str(value), _snake_case(name).rpartition("_")[2]
    if ending not in _DESCRIBING_WORDS and len(text) >= _SHORTEST_REDACTED:
        _known.add(text)
        if _looks_generated(text) and not _is_path(text):
            _unmistakable.add(text)


def _is_only_shown(place: str) -> bool:
    return any(place.startswith(f"{part}.") for part in _ONLY_SHOWN)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _collect(value: Any, place: str = "") -> None:
    """`place` is the value's dotted key, with a dot at its end."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if _is_secret(str(name), item):
                for leaf in _leaves(item):
                    remember(leaf)
            elif _is_only_shown(place) and _may_be_secret(str(name), item):
                for leaf in _leaves(item):
                    _remember_doubtful(str(name), leaf)
            _collect(item, f"{place}{name}.")
    elif isinstance(value, list | tuple):
        for item in value:
            _collect(item, place)
    elif isinstance(value, str):
        split_user_info(value)


def _masked(value: Any, place: str = "") -> Any:
    def is_hidden(name: str, item: object) -> bool:
        return _is_secret(name, item) or (_is_only_shown(place) and _may_be_secret(name, item))

    if isinstance(value, Mapping):
        return {
            name: MASK if is_hidden(str(name), item) else _masked(item, f"{place}{name}.")
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_masked(item, place) for item in value]
    if not isinstance(value, str):
        return value
    if _is_only_shown(place):
        return redact(value)
    return _replaced(_unsigned(value), _known if value.startswith(("http://", "https://")) else _unmistakable)


def _replaced(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text
