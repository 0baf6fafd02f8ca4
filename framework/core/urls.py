"""Tells URLs from local paths, and both from a misspelt URL, which would otherwise name a local folder."""

import re

from framework.core.errors import ConfigError

_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
_BUCKETS = "s3|s3a|s3n|gs|gcs|az|abfs|abfss|adl|wasb|wasbs|oss|hdfs|webhdfs"
_PROTOCOLS = f"{_BUCKETS}|http|https|ftp|sftp|ssh|smb|dbfs|hf|file|memory"
_LAYERS = "simplecache|filecache|blockcache|cached|zip|tar|libarchive|dir|reference"
_CHAINED = re.compile(rf"\s*((?:{_LAYERS})::|[\w+.-]+::(?=.*://))", re.IGNORECASE)
_MISSPELT = re.compile(
    rf"""
    [\s"']*(?:
        (?:{_PROTOCOLS})\s*[:;]\s*[/\\]+   # one slash, backslashes, or a blank or a quote in front
        | [a-z][\w+.-]+:[/\\]               # the same for any other protocol, or a host as scp names it
        | (?:{_BUCKETS}|https?)//          # no colon
        | (?:{_BUCKETS}|hf):               # no slashes
    )
    | (?![A-Za-z]:)[^/:]*://               # anything else where the protocol belongs, except a drive
    """,
    re.IGNORECASE | re.VERBOSE,
)
_REMOTE_LOGIN = re.compile(r"[\w.-]+@[\w.-]+:[/~]")


def split(url: str) -> tuple[str, str]:
    """Split a URL into its protocol and the rest. A local path has the protocol `file`."""
    found = _URL.fullmatch(url)
    return (found[1].lower(), found[2]) if found else ("file", url)


def check_spelling(text: str, what: str) -> None:
    """Raise ConfigError for text that is meant as a URL and is none. `what` names the setting.

    Only its beginning is quoted, since a password may follow.
    """
    if _URL.fullmatch(text):
        return
    if found := _CHAINED.match(text):
        raise ConfigError(f"{what} begins with '{found[1]}', but chained URLs are not supported. Leave that part out.")
    if found := _MISSPELT.match(text) or _REMOTE_LOGIN.match(text):
        raise ConfigError(
            f"{what} begins with '{found[0]}', which is almost a URL. "
            "Write it as <protocol>://<bucket>/<folder>, or put ./ before a local path."
        )


def check_local(text: str, key: str) -> None:
    """Refuse a URL where only a path on this machine will do."""
    if found := _URL.fullmatch(text):
        raise ConfigError(f"{key} begins with '{found[1]}://', but it names a place on this machine. Give a path.")
    check_spelling(text, key)
