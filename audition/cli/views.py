"""Each kind of result, as text for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from audition.cli.output import print_problems, print_table, say

if TYPE_CHECKING:
    from audition.characters.character import Character
    from audition.embedded.control import StackInfo
    from audition.prompting.chat import ChatRequest, ComparedReply, Reply
    from audition.records import CheckReport, JudgedReply, LogEntry, Record
    from audition.records.arena import Battle, Decision, Standings, Voter
    from audition.records.checks import Preview
    from audition.records.keys import Key, NewKey
    from audition.records.ratings import HeadToHead, RatingPoint
    from audition.records.selftest import SelftestReport
    from audition.records.services import Services
    from audition.records.submission import ListedSubmission
    from audition.records.timeline import RunTimeline
    from audition.records.upkeep import Diagnosis


def print_records(records: Iterable[Record | ListedSubmission]) -> None:
    from audition.records.submission import listed_rows

    header, *rows = listed_rows(records)
    print_table([[column.upper() for column in header], *rows])


def print_log(entries: Iterable[LogEntry]) -> None:
    print_table((f"{e.timestamp:%F %T}", e.level, e.stage or "", e.message) for e in entries)


def print_record(record: Record, runs: Sequence[RunTimeline] = ()) -> None:
    """Print the record, with those of its `runs` that are the latest deploy or came after it."""
    fields = [
        (label, text) for label, text in record.summary().items() if label not in ("error", "fix")
    ]
    print_table([*fields, *(("note", note) for note in record.notes)])
    if latest := [run for run in runs if run.epoch == record.epoch]:
        earlier = f" (`audition timeline {record.submission_id}` has the earlier runs)"
        say("stages" + (earlier if record.epoch > 1 else ""))
        print_timeline(latest, "  ")
    _print_levels(record)
    _print_lowest(record)
    if record.error:
        print_problems(record.error.problems)


def print_timeline(runs: Iterable[RunTimeline], indent: str = "") -> None:
    rows = []
    for run in runs:
        rows.append((run.title, f"{run.seconds:7.1f} s", f"from {run.started_at:%F %T %Z}"))
        for stage in run.stages:
            inset = "    " if stage.part_of else "  "
            rows.append((inset + stage.name, f"{stage.seconds:7.1f} s", stage.remarks()))
    print_table(rows, indent)


def print_scores(record: Record) -> None:
    print_table((topic, score.summary()) for topic, score in record.scores.items())
    _print_lowest(record)


def print_profile(record: Record) -> None:
    if record.profile:
        say(record.profile.summary())
    _print_levels(record)


def print_judged(replies: Iterable[JudgedReply], indent: str = "") -> None:
    for reply in replies:
        say(textwrap.indent(str(reply), indent))


def _print_levels(record: Record) -> None:
    if record.profile:
        say("load")
        print_table(record.profile.rows(), "  ")


def _print_lowest(record: Record) -> None:
    if lowest := [reply for score in record.scores.values() for reply in score.lowest[:1]]:
        say(f"lowest-scoring replies (`audition replies {record.submission_id}` has them all)")
        print_judged(lowest, "  ")


def print_check(report: CheckReport) -> None:
    from audition.records import human_bytes
    from audition.records.submission import prompting_summary

    rows = [("note", note) for note in report.notes]
    if report.ok and report.submission and (estimate := report.estimate):
        params = report.submission.generation_params
        share = f"{report.quantized_share or 0:.0%} of the parameters"
        rows = [
            ("ok", report.submission.model_repo),
            *prompting_summary(report.submission).items(),
            ("quantization", f"{report.submission.quantization}, {share}"),
            ("tokens", f"{params.input_tokens} in, {params.output_tokens} out"),
            ("download", human_bytes(estimate.download_bytes)),
            ("stored", human_bytes(estimate.stored_bytes)),
            ("GPUs", report.placement.summary())
            if report.placement
            else ("memory", f"about {human_bytes(estimate.serving_bytes)} to serve on a CPU"),
            *rows,
        ]
    print_table(rows)
    print_problems(report.problems)


def print_characters(characters: Iterable[Character]) -> None:
    print_table((each.name, textwrap.shorten(each.memory, 88)) for each in characters)


def print_character(character: Character) -> None:
    say(character.name)
    texts = {"memory": character.memory, "prompt": character.prompt, "greeting": character.greeting}
    for field, text in {**texts, "notes": "\n".join(character.notes)}.items():
        if text:
            say(f"\n{field}:\n{textwrap.indent(text, '  ')}")


def print_greeting(opening: ChatRequest) -> None:
    """Print the bot's first message, if the user has said at most one thing since."""
    history = opening.chat_history
    if 1 <= len(history) <= 2 and history[0].sender == opening.bot_name:
        say(f"{opening.bot_name}: {history[0].message}")


def print_preview(preview: Preview) -> None:
    """Print the prompt to stdout, and all else as asides."""
    say(preview.model_input)
    if preview.input_tokens is not None:
        say(f"({preview.input_tokens:,} tokens)", aside=True)
    if preview.reward_input is not None:
        say(f"\nThe reward model reads:\n{preview.reward_input}", aside=True)
    for note in preview.notes:
        say(f"note: {note}", aside=True)


def print_reply(reply: Reply, bot_name: str, *, with_candidates: bool) -> None:
    say(f"{bot_name}: {reply.model_output.strip()}")
    if reply.finish_reason == "length" and not reply.candidates[0].trimmed:
        settings = "`max_output_tokens` and `trim_to_sentence`"
        say(f"(Cut off at the token limit. See the settings {settings}.)", aside=True)
    if with_candidates:
        say("\nCandidates, best first:")
        print_table((f"{c.score:8.3f}", c.ending(), repr(c.text.strip())) for c in reply.candidates)


def print_comparison(replies: Iterable[ComparedReply], records: Iterable[Record]) -> None:
    from audition.submission.differences import settings_in_words

    for reply, record in zip(replies, records, strict=True):
        say(f"{reply.submission_id}  {settings_in_words(record.changed_settings)}".rstrip())
        if reply.error:
            print_problems(reply.error.problems)
        else:
            say(textwrap.indent((reply.model_output or "").strip(), "  "))


def print_services(services: Services) -> None:
    header, *rows = services.rows()
    print_table([[column.upper() for column in header], *rows])


def print_standings(standings: Standings) -> None:
    print_table(standings.rows())
    captions = {t: s.caption for each in standings for t, s in each.scores.items() if s.caption}
    for topic, caption in sorted(captions.items()):
        say(f"{topic}: {caption}", aside=True)
    if any((standing.group or 1) > 1 for standing in standings):
        say("No battle links the groups, so ratings compare only within one.", aside=True)
    for note in standings.notes():
        say(note, aside=True)


def print_head_to_head(pairs: Iterable[HeadToHead]) -> None:
    rows = (
        (
            each.model_a,
            each.model_b,
            *(f"{n:.2f}".rstrip("0").rstrip(".") for n in (each.wins, each.losses, each.ties)),
            *("" if share is None else f"{share:.1%}" for share in (each.win_ratio, each.expected)),
        )
        for each in pairs
    )
    print_table([("model", "against", "wins", "losses", "ties", "win ratio", "expected"), *rows])


def print_rating_history(points: Iterable[RatingPoint]) -> None:
    rows = (
        (
            f"{each.timestamp:%F %T}",
            str(each.num_battles),
            f"{each.rating:.0f}",
            f"{each.rating_low:.0f} to {each.rating_high:.0f}",
        )
        for each in points
    )
    print_table([("time (UTC)", "battles", "rating", "95% interval"), *rows])


def print_battle(battle: Battle) -> None:
    """Print the replies before the vote, and the models after it."""
    if battle.winner is None:
        say(f"A: {battle.reply_a}\n\nB: {battle.reply_b}\n")
        say(f"Vote with `audition vote {battle.battle_id} a`, or b, or tie.")
    else:
        outcome = "A tie" if battle.winner == "tie" else f"{battle.winner.upper()} wins"
        say(f"{outcome}. A was {battle.model_a}, and B was {battle.model_b}.")


def print_voters(voters: list[Voter], most: int | None) -> None:
    shown = voters[:most]
    print_table([("voter", "votes", "weight"), *(each.row() for each in shown)])
    if len(shown) < len(voters):
        say(f"These are the busiest {most} of {len(voters):,}. --all shows the rest.", aside=True)


def print_decision(decision: Decision) -> None:
    print_table(decision.rows())
    for note in decision.notes:
        say(note, aside=True)
    if not (decision.actions or decision.promotions):
        say("Nothing to retire or tear down.", aside=True)
    elif decision.dry_run:
        say("This was a dry run: nothing was changed.", aside=True)
    if decision.schedule:
        say(decision.schedule, aside=True)


def print_stack(info: StackInfo) -> None:
    addresses = {
        "Prefect UI": info.prefect_url,
        "its password": info.prefect_password,
        "PREFECT_API_URL": info.prefect_api_url,
        "gateway": info.gateway_url,
        "home": info.home,
    }
    rows = [(label, value) for label, value in addresses.items() if value]
    print_table([*rows, *(("restored", name) for name in info.restored)])


def print_diagnosis(diagnosis: Diagnosis) -> None:
    print_table(diagnosis.rows())
    for finding in (each for each in diagnosis.checks if not each.ok):
        say(f"fix for {finding.part} [{finding.code}]: {finding.fix}")


def print_selftest(report: SelftestReport) -> None:
    print_table(check.row() for check in report.checks)
    for check in (each for each in report.checks if not each.ok):
        say(f"fix for {check.name} [{check.code}]: {check.fix}")


def print_new_key(key: NewKey) -> None:
    rows = [("id", key.key_id), ("name", key.name), ("role", key.role), ("key", key.key)]
    print_table([*rows, *([("sign in", key.sign_in_url)] if key.sign_in_url else [])])
    say("Only its hash is stored: it cannot be shown again.", aside=True)
    if not key.sign_in_url:
        say("Paste it into the gateway's first page. `audition up` starts one here.", aside=True)


def print_keys(keys: Iterable[Key]) -> None:
    rows = (
        (k.key_id, k.name, k.role, f"{k.created_at:%F %T}", f"{k.revoked_at or ''!s:.19}")
        for k in keys
    )
    print_table([("ID", "NAME", "ROLE", "CREATED", "REVOKED"), *rows])
