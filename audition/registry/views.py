"""Reads submissions as whole records, in a fixed number of queries however many there are."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import TypeAdapter

from audition.base.errors import Failure
from audition.records import Record, Records, Status
from audition.records.names import SubmissionName
from audition.records.submission import ListedSubmission
from audition.registry.database import Repository
from audition.registry.ownership import not_found
from audition.registry.services import shown_state
from audition.registry.slots import queue
from audition.registry.tables import (
    artifacts,
    follow_ups,
    now,
    references,
    results,
    service_references,
    services,
    stages,
    status_changes,
    submissions,
)
from audition.registry.timeline import FOLLOW_UP_MARK, latest_stages
from audition.submission.differences import changed_settings

_Rows = dict[str, list[dict[str, Any]]]


class ModelSummary(NamedTuple):
    """All that the leaderboard shows of a submission, and what decides who sees how much."""

    model_name: str
    status: Status
    scores: dict[str, Any]
    changed_settings: dict[str, Any]
    developer: str
    alias: str | None


class Views(Repository):
    def get(self, submission_id: str) -> Record:
        with self._database.reading() as connection:
            if found := _records(connection, submissions.c.id == submission_id):
                return found[0]
            raise not_found(connection, submission_id)

    def find(
        self,
        *,
        status: Status | None = None,
        developer: str | None = None,
        error: str | None = None,
        torndown: bool = True,
    ) -> Records:
        """Return the matching records, oldest first. `error` matches any of a failure's codes."""
        with self._database.reading() as connection:
            return Records(
                _records(connection, _matching(connection, status, developer, error, torndown))
            )

    def listed(
        self,
        *,
        status: Status | None = None,
        developer: str | None = None,
        error: str | None = None,
        torndown: bool = True,
    ) -> list[ListedSubmission]:
        """Return only what a table shows of the records that `find` returns."""
        columns = submissions.c[
            "id", "status", "created_at", "developer_uid", "submitted", "commits"
        ]
        with self._database.reading() as connection:
            wanted = _matching(connection, status, developer, error, torndown)
            rows = connection.execute(
                sa.select(*columns).where(wanted).order_by("created_at")
            ).all()
            waiting = [each.submission_id for each in queue(connection)]
            queued = _records(connection, submissions.c.id.in_(waiting)) if waiting else []
        places = {r.submission_id: r.place_in_queue() for r in queued if r.queue_position}
        return [
            ListedSubmission(
                submission_id=name,
                status=state,
                place_in_queue=places.get(name),
                timestamp=created_at,
                model_name=submitted["model_name"] or name,
                model_repo=submitted["model_repo"],
                commit=(commits or {}).get("model", {}).get(submitted["model_repo"]),
                developer_uid=developer_uid,
                changed_settings=changed_settings(submitted),
            )
            for name, state, created_at, developer_uid, submitted, commits in rows
        ]

    def among(self, ids: Collection[str]) -> dict[str, Record]:
        with self._database.reading() as connection:
            return {r.submission_id: r for r in _records(connection, submissions.c.id.in_(ids))}

    def cards(self, rated: Collection[str], with_replies: bool = True) -> dict[str, ModelSummary]:
        """Return what the leaderboard needs of these and the deployed submissions, oldest first."""
        # All are read, since nearly all are rated, and a query takes only so many parameters.
        own = sa.select(*submissions.c["id", "status", "submitted", "developer_uid", "alias"])
        scores = sa.select(*results.c["submission_id", "key", "value"]).filter_by(field="scores")
        with self._database.reading() as connection:
            rows = connection.execute(own.order_by("created_at"))
            cards = {
                name: ModelSummary(
                    model_name=submitted["model_name"] or name,
                    status=Status(status),
                    scores={},
                    changed_settings=changed_settings(submitted),
                    developer=developer,
                    alias=alias,
                )
                for name, status, submitted, developer, alias in rows
                if name in rated or status == Status.DEPLOYED
            }
            for name, topic, score in connection.execute(scores.order_by("submission_id", "key")):
                if name in cards:
                    cards[name].scores[topic] = score if with_replies else score | {"lowest": []}
        return cards

    def names(self, developer: str | None) -> list[SubmissionName]:
        """Return the names of this developer's submissions, or of all, oldest first."""
        query = sa.select(*submissions.c["id", "status", "submitted"]).order_by("created_at")
        if developer is not None:
            query = query.filter_by(developer_uid=developer)
        return [
            SubmissionName(
                submission_id=row.id,
                model_name=row.submitted["model_name"] or row.id,
                status=row.status,
            )
            for row in self._database.rows(query)
        ]

    def aliases(self, unless_of: str | None) -> dict[str, str]:
        """Return the public name of each private submission, except this developer's own."""
        query = sa.select(*submissions.c["id", "alias", "developer_uid"])
        rows = self._database.rows(query.where(submissions.c.alias.is_not(None)))
        return {row.id: row.alias for row in rows if row.developer_uid != unless_of}

    def counts(self) -> dict[str, int]:
        """Count the submissions by status. A status that has none is left out."""
        query = sa.select(submissions.c.status, sa.func.count().label("total"))
        return {row.status: row.total for row in self._database.rows(query.group_by("status"))}

    def endpoints(self) -> dict[str, str | None]:
        """Return each deployed submission's endpoint, and None for each that is being deployed.

        One that only waits for a slot is left out.
        """
        live = submissions.c.status.in_((Status.DEPLOYED, Status.PENDING))
        with self._database.reading() as connection:
            waiting = {each.submission_id for each in queue(connection) if each.purpose == "chat"}
            rows = connection.execute(sa.select(*submissions.c["id", "endpoint"]).where(live))
            return {row.id: row.endpoint for row in rows if row.id not in waiting}


def _matching(
    connection: sa.Connection,
    status: Status | None,
    developer: str | None,
    error: str | None,
    torndown: bool,
) -> sa.ColumnElement[bool]:
    wanted: list[sa.ColumnElement[bool]] = [sa.true()]
    if status:
        wanted.append(submissions.c.status == status)
    if not torndown:  # An index serves this, as it would not serve "is not torndown".
        wanted.append(submissions.c.status.in_([s for s in Status if s != Status.TORNDOWN]))
    if developer:
        wanted.append(submissions.c.developer_uid == developer)
    if error:
        failed = sa.select(*submissions.c["id", "error"]).where(submissions.c.error.is_not(None))
        read = TypeAdapter(Failure).validate_python
        rows = connection.execute(failed.where(*wanted))
        ids = [row.id for row in rows if error in {p.code for p in read(row.error).problems}]
        # Written out, since a query takes only so many parameters.
        wanted.append(submissions.c.id.in_(sa.bindparam("ids", ids, literal_execute=True)))
    return sa.and_(*wanted)


def _records(connection: sa.Connection, wanted: sa.ColumnElement[bool]) -> list[Record]:
    def by_submission(query: sa.Select[Any]) -> _Rows:
        grouped: _Rows = defaultdict(list)
        found = connection.execute(query.where(wanted))
        names = list(found.keys())
        for fields in (dict(zip(names, row, strict=True)) for row in found.all()):
            grouped[fields["submission_id"]].append(fields)
        return grouped

    history = by_submission(status_changes.select().join(submissions).order_by(status_changes.c.id))
    this_epoch = stages.select().join(submissions).where(stages.c.epoch == submissions.c.epoch)
    timed = by_submission(this_epoch.where(~stages.c.name.contains(FOLLOW_UP_MARK)))
    stored = by_submission(
        sa.select(
            references.c.submission_id, references.c.role, *artifacts.c["uri", "quality", "size"]
        )
        .join_from(references, artifacts)
        .join(submissions, submissions.c.id == references.c.submission_id)
    )
    saved = by_submission(results.select().join(submissions).order_by(results.c.key))
    followed = by_submission(follow_ups.select().join(submissions).order_by(follow_ups.c.flow))
    used = by_submission(
        sa.select(service_references, services.c.gpus, services.c.state.label("service_state"))
        .join_from(service_references, services)
        .join(submissions)
        .where(service_references.c.state != "leaving")
    )
    waiting = queue(connection)
    turns = {name: n for n, name in enumerate(dict.fromkeys(c.service for c in waiting), 1)}
    places = {c.submission_id: turns[c.service] for c in waiting if c.purpose == "chat"}
    rows = connection.execute(submissions.select().where(wanted).order_by("created_at"))
    return [
        _record(
            row,
            stored[row.id],
            **_result_fields(saved[row.id]),
            history=history[row.id],
            stages=latest_stages(timed[row.id], row.status, now()),
            follow_ups={run["flow"]: run for run in followed[row.id]},
            service=_service(row, used[row.id]),
            gpu_seconds=int(row.gpu_seconds + sum(map(_gpu_seconds, used[row.id]))),
            queue_position=places.get(row.id),
        )
        for row in rows
    ]


def _service(row: sa.Row[Any], used: list[dict[str, Any]]) -> dict[str, str] | None:
    own = next((each for each in used if each["purpose"] == "chat"), None)
    if not own or row.status not in (Status.PENDING, Status.DEPLOYED):
        return None
    state = shown_state(own["service_state"], is_granted=own["state"] == "granted")
    return {"id": own["service"], "state": state}


def _gpu_seconds(reference: dict[str, Any]) -> float:
    since = reference["held_since"]
    return float(reference["gpus"] * (now() - since).total_seconds()) if since else 0


def _result_fields(rows: list[dict[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for row in rows:
        if row["key"]:
            fields.setdefault(row["field"], {})[row["key"]] = row["value"]
        else:
            fields[row["field"]] = row["value"]
    return fields


def _record(row: sa.Row[Any], stored: list[dict[str, Any]], **fields: Any) -> Record:
    submission, commits = row.fitted or row.submitted, row.commits or {}
    by_role = {artifact["role"]: artifact for artifact in stored}
    model, reward = by_role.get("model", {}), by_role.get("reward", {})
    return Record(
        submission_id=row.id,
        status=row.status,
        timestamp=row.created_at,
        model_name=submission["model_name"] or row.id,
        model_repo=submission["model_repo"],
        developer_uid=row.developer_uid,
        commit=commits.get("model", {}).get(submission["model_repo"]),
        reward_commit=commits.get("reward", {}).get(submission["reward_repo"]),
        error=row.error,
        endpoint=row.endpoint,
        artifact_uri=model.get("uri"),
        reward_artifact_uri=reward.get("uri"),
        stored_bytes=sum(artifact["size"] or 0 for artifact in stored),
        quantized_share=row.quantized_share,
        quality=model.get("quality"),
        notes=row.notes or [],
        submission=submission,
        changed_settings=changed_settings(row.submitted),
        epoch=row.epoch,
        flow_run_id=row.flow_run_id,
        **fields,
    )
