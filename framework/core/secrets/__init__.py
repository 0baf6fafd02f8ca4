"""Recognises secrets in settings, URLs and the environment, and keeps them out of text.

A secret is either declared by an annotation (`declare`), or recognised by its key and value (`signs.py`). `redact` and
`mask` hide secrets in what people read. `without_credentials` leaves them out of identities, and `for_export` out of
models.
"""

from framework.core.secrets.known import MASK, remember, remember_environment, remember_interpolated
from framework.core.secrets.masking import declare, mask, redact
from framework.core.secrets.sifting import for_export, without_credentials
from framework.core.secrets.signs import grants_access, is_credential
from framework.core.secrets.urls import public_url, split_user_info

__all__ = [
    "MASK",
    "declare",
    "for_export",
    "grants_access",
    "is_credential",
    "mask",
    "public_url",
    "redact",
    "remember",
    "remember_environment",
    "remember_interpolated",
    "split_user_info",
    "without_credentials",
]
