"""Stores the names that the operator has given to reward models. No version ever changes."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from audition.base.errors import RefusedError, listed
from audition.records.rewards import HouseReward
from audition.registry.database import Repository
from audition.registry.tables import house_rewards, now

_IN_FORCE = house_rewards.select().filter_by(deleted_at=None).order_by("name", "number")


class HouseRewards(Repository):
    def all(self) -> list[HouseReward]:
        """Return every version, by name and then oldest first."""
        return list(map(_reward, self._database.rows(_IN_FORCE)))

    def get(self, name: str, version: str = "main") -> HouseReward:
        return version_among(self.all(), name, version)

    def add(self, name: str, location: str, commits: Mapping[str, str]) -> HouseReward:
        """Give the name its next version, unless its latest is this one."""
        with self._database.writing() as connection:
            own = house_rewards.select().filter_by(name=name)
            last = connection.execute(own.order_by(house_rewards.c.number.desc())).first()
            if last and (last.location, last.commits, last.deleted_at) == (location, commits, None):
                return _reward(last)
            number = last.number + 1 if last else 1
            fields = {"name": name, "location": location, "commits": commits, "timestamp": now()}
            connection.execute(house_rewards.insert().values(**fields, number=number))
            return _reward(connection.execute(own.filter_by(number=number)).one())

    def delete(self, name: str) -> None:
        own = house_rewards.update().filter_by(name=name, deleted_at=None)
        self._database.write(own.values(deleted_at=now()))


def version_among(known: Sequence[HouseReward], name: str, version: str) -> HouseReward:
    """Return a version of a named model, or for `main` the latest."""
    own = {each.version: each for each in known if each.name == name}
    if not own:
        names = listed(dict.fromkeys(f"house:{each.name}" for each in known))
        raise RefusedError(
            "reward_not_found",
            f"The operator has named no reward model {name!r:.80}.",
            f"Use one of {names}." if names else "The operator can run `audition reward set`.",
        )
    if version != "main" and version not in own:
        raise RefusedError(
            "revision_not_found",
            f"house:{name} has no version {version!r:.80}.",
            f"Use one of {listed(reversed(own))}, or leave `reward_revision` out.",
        )
    return own.get(version) or list(own.values())[-1]


def _reward(row: sa.Row[Any]) -> HouseReward:
    return HouseReward.model_validate(row._asdict() | {"version": f"v{row.number}"})
