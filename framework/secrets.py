"""Recognises secrets in settings, URLs and the environment, and keeps them out of text.

`redact` and `mask` are for what people read. `without_credentials` is for identities, and `for_export` for models.
"""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl, unquote

log = logging.getLogger(__name__)

MASK = "***"

CREDENTIAL_KEYS = frozenset(
    """
    access_key access_key_id access_token account_key api_key api_secret api_token auth auth_token authorization
    aws_access_key_id aws_secret_access_key aws_session_token bearer_token client_secret connection_string credential
    credentials hf_token hub_token passphrase passwd password private_key sas_token secret secret_access_key secret_key
    session_token token use_auth_token
    """.split()  # noqa: SIM905
)
"""The exact keys that name a credential. It grants access and shapes no model, so it is never stored."""

_AMBIGUOUS_KEYS = frozenset({"auth", "credential", "secret", "token"})
"""A model may have a setting of its own by one of these names."""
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
_SIGNATURE_PART = re.compile(
    r"x_(amz|goog|oss)_.*|expires|policy|key_pair_id|.*access_?(key_)?id|s([eiprstv]|ip|pr|rt|k\w+)"
)
"""The parameters that change with each signature of S3, Google Cloud, OSS, CloudFront and Azure."""
_NAMING_PARAMETERS = frozenset(
    {"commit", "file", "generation", "id", "ref", "rev", "revision", "version", "version_id"}
)

_WORD = re.compile(r"(?:(?:[A-Z]?[a-z]{2,15}|[A-Z]{1,12}){1,4}+|[a-z])?+\d{0,4}")
_SPECIAL_TOKEN = re.compile(r"\[[^\[\]]{1,24}\]|<[^<>]{1,24}>")
_KEY_ID = re.compile(r"[A-Z]{16}|[A-Za-z]{6}\d\d")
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


def without_credentials(settings: Any, place: str = "") -> Any:
    """A copy of nested settings to compare runs by. It does not depend on the environment.

    Credentials are left out, with a warning if one might be a setting instead. `place` goes before the keys in it.
    """
    doubtful: list[str] = []
    kept = _sifted(settings, place, doubtful, _comparable)
    for key in doubtful:
        log.warning(
            "%s is taken for a credential, so it is neither compared between runs nor exported. "
            "If it shapes the model, give the key another name.",
            key,
        )
    return kept


def for_export(settings: Any) -> tuple[Any, list[str]]:
    """A copy of nested settings to rebuild a model from, and the keys left out that it may need after all."""
    generated = [secret for secret in _known if _looks_generated(secret)]

    def public(key: str, text: str) -> str | None:
        text = _unsigned(text)
        return None if not key.endswith("type") and any(secret in text for secret in generated) else text

    doubtful: list[str] = []
    return _sifted(settings, "", doubtful, public), doubtful


def _sifted(value: Any, place: str, doubtful: list[str], convert: Callable[[str, str], str | None]) -> Any:
    """The value without credentials. `convert` takes a key and its text, and gives the text to keep, if any."""
    if isinstance(value, Mapping):
        kept = {}
        for name, item in value.items():
            if not _holds_credential(_snake_case(str(name)), item, value):
                if (rest := _sifted(item, f"{place}{name}.", doubtful, convert)) is not None or item is None:
                    kept[name] = rest
            elif _might_be_setting(_snake_case(str(name)), item):
                doubtful.append(f"{place}{name}")
        return kept
    if isinstance(value, list | tuple):
        return [_sifted(item, f"{place}{number}.", doubtful, convert) for number, item in enumerate(value)]
    if isinstance(value, str) and (value := convert(place.removesuffix("."), value)) is None:
        doubtful.append(place.removesuffix("."))
    return value


def _holds_credential(name: str, value: object, neighbours: Mapping[Any, Any]) -> bool:
    """Judges by key and value, since models speak of tokens and keys too."""
    words = name.split("_")
    if isinstance(value, list | tuple):
        return any(_holds_credential(name, item, neighbours) for item in value)
    if isinstance(value, Mapping):  # one with a type is a component, whose keys are judged one by one
        is_login = grants_access(name) and name != "key" and words[-1] != "token" and "type" not in value
        return is_login and any(isinstance(leaf, str) for leaf in _leaves(value))
    if not isinstance(value, str):
        return words[-1] in _PASSWORD_WORDS - _AMBIGUOUS_KEYS and _is_secret(name, value)
    if is_credential(name) and name not in _AMBIGUOUS_KEYS:
        return True
    if words[-1] in _PLACE_WORDS:  # its content would count, but `token_file` may be a vocabulary
        return is_credential(stem := name.rpartition("_")[0]) and stem != "token"
    if not _is_secret(name, value):
        return False
    if name == "key":  # fsspec's name for an access key's id, and a transform's for a field
        return "secret" in neighbours or _looks_generated(value) or bool(_KEY_ID.search(value))
    if words[-1] == "token":
        return len(value) >= _SHORTEST_REDACTED and (name == "token" or not _is_plain(value))
    is_only_about_tokens = not re.search(_ACCESS_WORD, name.replace("token", ""))
    return _looks_generated(value) or not is_only_about_tokens


def _might_be_setting(name: str, value: object) -> bool:
    is_certain = is_credential(name) and name not in _AMBIGUOUS_KEYS
    return not is_certain and not (grants_access(name) and any(_looks_generated(str(leaf)) for leaf in _leaves(value)))


def _comparable(key: str, text: str) -> str:
    """The text, where a URL keeps of its query what says which file is meant. That may be private, so as a hash."""

    def shortened(found: re.Match[str]) -> str:
        if _is_plain_query(found[2]):
            return found[0]
        parameters = [(_snake_case(name), value) for name, value in parse_qsl(found[2]) or [("its query", found[2])]]
        parameters = [pair for pair in parameters if not (_signs(pair[0]) or _SIGNATURE_PART.fullmatch(pair[0]))]
        naming = [(name, value) for name, value in parameters if name in _NAMING_PARAMETERS or _is_everyday(value)]
        if unknown := [name for name, value in parameters if (name, value) not in naming]:
            log.warning(
                "%s is a URL in which %s may be a credential, so that is not compared between runs. "
                "If it says which file is meant, choose another run.name when it changes.",
                *(key, ", ".join(unknown)),
            )
        return f"{found[1]}#{sha256(repr(naming).encode()).hexdigest()[:8]}" if naming else found[1]

    return _QUERY.sub(shortened, split_user_info(text)[0])


def _unsigned(url: str) -> str:
    """The URL without credentials. A query such as `?version=2` stays, since it says which file is meant."""
    return _QUERY.sub(lambda found: found[0] if _is_plain_query(found[2]) else found[1], split_user_info(url)[0])


def _is_plain_query(query: str) -> bool:
    parameters = parse_qsl(query)
    return bool(parameters) and all(_is_everyday(value) and not _signs(name) for name, value in parameters)


def _signs(parameter: str) -> bool:
    return grants_access(parameter) or parameter.lower() in _SIGNING_PARAMETERS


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
    name = _snake_case(name)
    words = name.split("_")
    is_special_token = "token" in words and isinstance(value, str) and _SPECIAL_TOKEN.fullmatch(value)
    if is_special_token and (name == "token" or not is_credential(name)):
        return False
    if grants_access(name):
        return True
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
