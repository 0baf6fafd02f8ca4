"""Small JSON records, each with a format version."""

import json
import math
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from framework.core.errors import DamageError, check_format

FORMAT = 1


def encode(fields: Mapping[str, Any], version: int = FORMAT) -> bytes:
    """The bytes to store for a record: indented JSON that begins with its format version."""
    record = without_nan({"format": version, **fields})
    return (json.dumps(record, indent=2, ensure_ascii=False) + "\n").encode()


def decode(stored: bytes, url: str, newest: int = FORMAT) -> dict[str, Any]:
    """The fields of a stored record, without its format version. `url` names it in errors.

    Raises DamageError if it is no record, or ConfigError if its format is past `newest`.
    """
    try:
        fields = json.loads(stored)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise DamageError(f"{url} is damaged")
    check_format(url, fields.pop("format"), newest)
    return fields


def encode_sealed(fields: Mapping[str, Any], version: int = FORMAT) -> bytes:
    """Like `encode`, with a checksum. It is for records whose hash is stored nowhere else."""
    return encode({**fields, "checksum": _checksum(fields)}, version)


def decode_sealed(stored: bytes, url: str, newest: int = FORMAT) -> dict[str, Any]:
    """Like `decode`, and raises DamageError if the checksum does not match."""
    fields = decode(stored, url, newest)
    if fields.pop("checksum", None) != _checksum(fields):
        raise DamageError(f"{url} is damaged")
    return fields


def _checksum(fields: Mapping[str, Any]) -> str:
    return sha256(json.dumps(without_nan(fields), sort_keys=True).encode()).hexdigest()


def without_nan(value: Any) -> Any:
    """Nested values with null for NaN and infinity, which JSON does not have."""
    if isinstance(value, Mapping):
        return {name: without_nan(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
