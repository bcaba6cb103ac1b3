"""A deploy's preflight in the caller's process, with the operator's blocks if a server is up."""

from dataclasses import replace
from functools import cache
from typing import Any

from audition.checkpoint.inspection import collecting
from audition.checkpoint.preflight import preflight, refuse_without_room
from audition.checkpoint.source import Bucket, HubAccess
from audition.errors import RefusedError
from audition.home import Home
from audition.policy import Policy
from audition.records import CheckReport
from audition.runtime.settings import ClusterSettings
from audition.stack.control import Stack
from audition.submission import Source, read_source

_SESSION_FIELDS = (
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "profile_name",
    "region_name",
)


def check(source: Source, changes: dict[str, object], home: Home, stack: Stack) -> CheckReport:
    try:
        parsed = read_source(source, changes)
        token_block = parsed.submission.hub_token_block
        api = stack.start() if token_block else stack.api()
        block = api.block if api else lambda *_: {}
        hub = block("audition-hub-credentials")
        token = block("secret", token_block).get("value") if token_block else hub.get("token")
        access = replace(
            HubAccess.of(hub.get("endpoint"), token, token_block),
            store=cache(lambda: _bucket(stack.start().block("audition-s3-storage"))),
        )
    except RefusedError as error:
        return CheckReport(ok=False, problems=list(error.problems), notes=[], submission=None)
    policy = api.settings(Policy, "audition-policy") if api else Policy()
    found = preflight(parsed.submission, access, policy, fingerprint=False)
    placement = None
    with collecting(found.problems):
        if not block("audition-kserve-services"):
            storage = block("audition-s3-storage") or block("audition-folder-storage")
            scratch = home.folder(storage.get("scratch_path") or "scratch")
            refuse_without_room(list(found.recipes.values()), scratch)
        elif api and found.footprint:
            cluster = api.settings(ClusterSettings, "audition-kserve-services")
            placement = cluster.place(found.footprint, found.submission)
    return CheckReport(
        ok=not found.problems,
        problems=found.problems,
        notes=[*parsed.notes, *found.notes],
        submission=found.submission,
        estimate=found.estimate,
        quantized_share=found.quantized_share,
        placement=placement,
    )


def _bucket(block: dict[str, Any]) -> Bucket | None:
    """As the S3 storage block would open it, without importing Prefect."""
    if not block:
        return None
    import boto3

    from audition.storage.s3 import S3Store, s3_client

    credentials = block.get("credentials") or {}
    session = boto3.Session(**{name: credentials.get(name) or None for name in _SESSION_FIELDS})
    parameters = credentials.get("aws_client_parameters") or {}
    verify = parameters.get("verify_cert_path") or parameters.get("verify")
    client = s3_client(session, endpoint_url=parameters.get("endpoint_url"), verify=verify)
    return S3Store(client, block["bucket"], block["prefix"])
