from tests.registry.conftest import database_url, register, registry

__all__ = ["database_url", "register", "registry"]
