"""Takes credentials and signatures out of URLs."""

import logging
import re
from hashlib import sha256
from urllib.parse import parse_qsl, unquote

from framework.core.secrets.known import remember
from framework.core.secrets.signs import grants_access, is_everyday, snake_case

log = logging.getLogger(__name__)

_SIGNING_PARAMETERS = frozenset({"code", "key", "pass", "pw", "pwd", "sig", "signature"})
_SIGNATURE_PART = re.compile(
    r"x_(amz|goog|oss)_.*|expires|policy|key_pair_id|.*access_?(key_)?id|s([eiprstv]|ip|pr|rt|k\w+)"
)
"""The parameters that change with each signature of S3, Google Cloud, OSS, CloudFront and Azure."""
_NAMING_PARAMETERS = frozenset(
    {"commit", "file", "generation", "id", "ref", "rev", "revision", "version", "version_id"}
)
USER_INFO = re.compile(r"(?<=://)([^/\s:@\[\]]*:(?!\d+/)[^\s@]*(?:@[^/\s@]*)*|[^/\s@]+)@")
QUERY = re.compile(r"(https?://[^\s?'\"]*)\?([^\s'\"]+)")


def split_user_info(url: str) -> tuple[str, str, str]:
    """The URL without credentials, then the user and the password, either of which may be empty."""
    if not (found := USER_INFO.search(url)):
        return url, "", ""
    user, _, password = found[1].partition(":")
    # Azure spells its location container@account, which is no secret.
    if not password and not url.startswith("http"):
        return url, "", ""
    remember(password or user)
    return url[: found.start()] + url[found.end() :], unquote(user), unquote(password)


def public_url(url: str) -> str:
    """The URL without credentials or a query, which may be signed."""
    return QUERY.sub(r"\1", split_user_info(url)[0])


def comparable(key: str, text: str) -> str:
    """The text with its URLs in the form by which runs are compared. `key` names the setting in a warning.

    A URL loses its credentials, and keeps of its query only what says which file is meant. That may be private, so it
    is kept as a hash.
    """

    def shortened(found: re.Match[str]) -> str:
        if _is_plain_query(found[2]):
            return found[0]
        parameters = [(snake_case(name), value) for name, value in parse_qsl(found[2]) or [("its query", found[2])]]
        parameters = [pair for pair in parameters if not (_signs(pair[0]) or _SIGNATURE_PART.fullmatch(pair[0]))]
        naming = [(name, value) for name, value in parameters if name in _NAMING_PARAMETERS or is_everyday(value)]
        if unknown := [name for name, value in parameters if (name, value) not in naming]:
            log.warning(
                "%s is a URL in which %s may be a credential, so that is not compared between runs. "
                "If it says which file is meant, choose another run.name when it changes.",
                key,
                ", ".join(unknown),
            )
        return f"{found[1]}#{sha256(repr(naming).encode()).hexdigest()[:8]}" if naming else found[1]

    return QUERY.sub(shortened, split_user_info(text)[0])


def unsigned(url: str) -> str:
    """The URL without credentials. A query such as `?version=2` stays, since it says which file is meant."""
    return QUERY.sub(lambda found: found[0] if _is_plain_query(found[2]) else found[1], split_user_info(url)[0])


def _is_plain_query(query: str) -> bool:
    """Whether a query has only everyday values, and no signature."""
    parameters = parse_qsl(query)
    return bool(parameters) and all(is_everyday(value) and not _signs(name) for name, value in parameters)


def _signs(parameter: str) -> bool:
    """Whether a query parameter carries a signature or a credential."""
    return grants_access(parameter) or parameter.lower() in _SIGNING_PARAMETERS
