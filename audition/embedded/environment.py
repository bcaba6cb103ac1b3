"""The environment variables that a home's background processes are given."""

import hashlib
import os
import re
import sys
from pathlib import Path

from sqlalchemy import URL

from audition.base.home import Home
from audition.base.processes import LOOPBACK

# How long the server keeps a run that has ended, with its log and artifacts, and an event.
RETENTION = {
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": "P30D",
    "PREFECT_SERVER_EVENTS_RETENTION_PERIOD": "P7D",
}


def external_api_url(own_server: str | None) -> str | None:
    """Return PREFECT_API_URL, unless it only points at the home's own server."""
    url = os.environ.get("PREFECT_API_URL", "").rstrip("/")
    plain = re.sub(r"//[^/]*@", "//", url).replace("//localhost:", f"//{LOOPBACK}:")
    return None if plain == f"{own_server}/api" else url or None


def environment(home: Home, database: URL, api_url: str, *, external: bool) -> dict[str, str]:
    inherited = dict(os.environ)
    if not external:
        # The user's own Prefect settings and profiles are not meant for this server.
        inherited = {k: v for k, v in inherited.items() if not k.startswith("PREFECT_")}
        for name in ("PREFECT_API_AUTH_STRING", "PREFECT_SERVER_API_AUTH_STRING"):
            inherited[name] = home.prefect_auth()
    folder, origin = home.root / "prefect", api_url.removesuffix("/api")
    no_proxy = ",".join(
        filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), LOOPBACK))
    )
    if database.get_backend_name() == "sqlite":  # The runner has another working directory.
        database = database.set(database=os.path.abspath(database.database or ""))  # noqa: PTH100
    return {
        **_retention(folder),
        **inherited,
        **home.environment,
        "AUDITION_DATABASE_URL": database.render_as_string(hide_password=False),
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
        "PREFECT_API_URL": api_url,
        "PREFECT_HOME": str(folder),
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_LOGGING_COLORS": "false",
        # To learn whether it may skip that step, the server would import every Prefect plugin.
        "PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": origin,
        # In memory, the lease of a run that died with the server would never expire.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
            "prefect.server.concurrency.lease_storage.filesystem"
        ),
        "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "2",
        # After a day asleep, marking each missed run as Late would keep a deploy from SQLite.
        "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": "false",
        # One transaction for each change of a task's state would keep a core busy during a deploy.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
    }


def _retention(folder: Path) -> dict[str, str]:
    """Return those that the operator has not changed with `prefect config set` in this folder.

    A variable would not do for that: one `up` from a shell without it would delete runs.
    """
    profiles = folder / "profiles.toml"
    changed = profiles.read_text(encoding="utf-8") if profiles.is_file() else ""
    return {name: value for name, value in RETENTION.items() if name not in changed}


def settings_digest() -> str:
    """Hash the settings that the runner inherits once, so that a later command sees a change."""
    hub = [
        os.environ.get(name) for name in ("HF_ENDPOINT", "HF_TOKEN", "HF_HOME", "HF_HUB_OFFLINE")
    ]
    return hashlib.sha256(repr((hub, sys.prefix)).encode()).hexdigest()
