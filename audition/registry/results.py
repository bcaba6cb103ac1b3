"""The results that stages store, each under the name of a field of `Record`."""

from typing import Any

from pydantic import TypeAdapter

from audition.records import Data, Record
from audition.registry.database import Repository, upsert
from audition.registry.follow_ups import FollowUpLease, check_lease
from audition.registry.submissions import Ticket, check_ticket
from audition.registry.tables import results


class Results(Repository):
    def save(
        self, run: Ticket | FollowUpLease, field: str, value: Data | None, *, key: str = ""
    ) -> None:
        """Store `value` as a field of the submission's record, or remove it if it is None.

        `key` names one entry of a field that is a mapping. A redeploy clears what a deploy stored.
        What a follow-up stored stays until a later run replaces it. Raises SupersededError if the
        run has lost its right to write.
        """
        # A value that does not fit its field would make the whole record unreadable.
        kind: Any = Record.model_fields[field].annotation
        if value is not None:
            TypeAdapter(kind).validate_python({key: value} if key else value, strict=True)
        where = {"submission_id": run.submission_id, "field": field, "key": key}
        with self._database.writing() as connection:
            if isinstance(run, Ticket):
                check_ticket(connection, run)
            else:
                check_lease(connection, run)
            if value is None:
                connection.execute(results.delete().filter_by(**where))
            else:
                flow = "deploy" if isinstance(run, Ticket) else run.flow
                upsert(connection, results, **where, flow=flow, value=value.to_dict())
