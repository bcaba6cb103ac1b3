"""The digest that is stored in place of a secret."""

import hashlib


def secret_digest(secret: str) -> str:
    """Hash a random secret. It needs no salt or stretching, as nobody can guess one."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
