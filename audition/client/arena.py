"""The client's verbs for battles, votes, voters and ratings."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from audition.characters.reading import CharacterSource
from audition.client.chats import ChatSource, read_chat
from audition.client.verbs import Subject, Verbs, id_of
from audition.client.waking import once_awake
from audition.operations import arena, battles, ratings, vote_files, voters
from audition.operations.battle_requests import NewBattle
from audition.records.arena import Battle, Decision, Standings, Voter, VoterChange, Winner
from audition.records.ratings import HeadToHead, RatingPoint
from audition.records.vote_files import ImportedFile, VoteExport, VoteImport, VoteRemoval


class ArenaVerbs(Verbs):
    def battle(
        self,
        message: str | None = None,
        *,
        request: ChatSource | None = None,
        character: CharacterSource | None = None,
        timeout: float = 600,
        **fields: Any,
    ) -> Battle:
        """Get two anonymous replies, to a request as for `chat` or to OpenAI's `messages=[...]`.

        `user_id=` names who will vote. A gateway requires it; otherwise it is your login name.
        """
        new = read_chat(NewBattle, request, fields, message, character)
        return once_awake(lambda: self._call(battles.open_battle, new, timeout), timeout)

    def vote(self, battle_id: str | Battle, winner: Winner) -> Battle:
        """Cast a battle's one vote: `a`, `b` or `tie`. The result names the models."""
        name = battle_id.battle_id if isinstance(battle_id, Battle) else str(battle_id).strip()
        return self._call(battles.vote, name, winner)

    def leaderboard(self, style_control: bool = False, *, with_replies: bool = True) -> Standings:
        """List the models by rating, best first. `style_control` allows for length and Markdown.

        It is quicker without the replies, which are each score's `lowest`.
        """
        return Standings(self._call(arena.leaderboard, style_control, with_replies))

    def head_to_head(self, models: Iterable[Subject] = ()) -> list[HeadToHead]:
        """Get the results of each ordered pair of up to 16 models, or of the top 8.

        Name them as the leaderboard does, or give its rows.
        """
        several = [models] if isinstance(models, str | Mapping) else models
        return self._call(ratings.head_to_head, [id_of(each) for each in several])

    def rating_history(self, subject: Subject) -> list[RatingPoint]:
        """Get a model's rating at up to 30 moments, oldest first."""
        return self._call(ratings.rating_history, id_of(subject))

    def voters(self) -> list[Voter]:
        """List the voters by pseudonym, busiest first."""
        return self._call(voters.list_voters)

    def void_voter(self, voter: str | int) -> VoterChange:
        """Take a voter's votes, past and to come, out of the ratings. Give a pseudonym or an id."""
        return self._call(voters.void_voter, str(voter))

    def restore_voter(self, voter: str | int) -> VoterChange:
        """Count a voided voter's votes again."""
        return self._call(voters.restore_voter, str(voter))

    def forget_user(self, user_id: str | int, key_name: str | None = None) -> VoterChange:
        """Delete a user's votes and conversations for good. Give an id or a pseudonym.

        The id is looked for under every key and in every import, unless `key_name` names one key.
        """
        return self._call(voters.forget_user, str(user_id), key_name)

    def import_votes(self, path: str | os.PathLike[str]) -> VoteImport:
        """Add the votes in a CSV, JSONL, JSON or Parquet file. One that is here counts once."""
        return self._call(vote_files.import_votes, Path(path))

    def vote_imports(self) -> list[ImportedFile]:
        """List the imported files, oldest first."""
        return self._call(vote_files.vote_imports)

    def unimport_votes(self, import_id: int | str) -> VoteRemoval:
        """Take back an import. The votes that another import also holds stay."""
        return self._call(vote_files.unimport_votes, import_id)

    def export_votes(self, path: str | os.PathLike[str], *, replace: bool = False) -> VoteExport:
        """Write the votes to a `.csv`, or the decided battles as preference pairs to a `.jsonl`.

        A file that exists is refused, unless `replace` is set.
        """
        return self._call(vote_files.export_votes, Path(path), replace)

    def auto_deactivate(
        self, dry_run: bool = False, changes: Mapping[str, Any] | None = None
    ) -> Decision:
        """Apply the retirement policy now, or with `dry_run` only say what it would do.

        A dry run can try other settings, as in `changes={"min_battles": 50}`. They are not saved.
        Through a gateway, only a dry run with no `changes` works.
        """
        if dry_run and not changes:
            return self._call(arena.preview_auto_deactivate)
        return self._call(arena.auto_deactivate, dry_run, changes)
