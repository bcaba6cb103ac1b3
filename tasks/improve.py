"""The stages of `improve`. They import late, since every flow's process loads this module."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from pydantic import TypeAdapter

from audition.base.errors import PermanentError, RefusedError
from audition.blocks import current_storage
from audition.channels import training
from audition.reconciling.world import UNFINISHED
from audition.records import Status
from audition.records.finetune import Finetuned
from audition.registry.submissions import caller
from audition.storage.fetching import verified_folder
from audition.storage.manifest import MANIFEST, Manifest
from audition.storage.place import StorePlace
from audition.submission import FormatterChoice
from audition.submission.location import HOUSE, checked_location, is_stored
from audition.submission.policy import MAX_TRAIN_SECONDS
from audition.tasks.finetune_report import published_failure, say
from audition.tasks.finetune_result import results_place, start_deploy
from audition.tasks.improve_run import ImproveRun
from audition.tasks.runs import read_run, start_run
from audition.tasks.stage import MINUTE, registry, retrying
from audition.tasks.termination import end_if_told_to

if TYPE_CHECKING:
    from audition.channels.pairs import Preference
    from audition.storage.s3 import S3Store

_TRAIN, _HELD_OUT = "train.jsonl", "held_out.jsonl"
_POLL_SECONDS = 3


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=30 * MINUTE)
def gather_pairs(run: ImproveRun) -> bool:
    """Store the channel's pairs, with some users held out. Returns whether there are enough."""
    from audition.channels import pairs

    lineup, place = registry().channels.get(run.channel).lineup, run.place()
    run.champion = registry().records.get(lineup.champion)
    if run.champion.submission.generation_params.temperature == 0:
        raise RefusedError(
            "invalid_field",
            f"{lineup.champion} has temperature 0, so a reward model would have nothing to rank.",
            "Resubmit it with a higher temperature, and make that the champion.",
        )
    if held_out := place.read(_HELD_OUT):  # The run has been started again.
        seen, unseen = _read(place.read(_TRAIN) or b""), _read(held_out)
        found = [*seen, *unseen]
    else:
        disputed = registry().kept_chats.disputed(run.channel, pairs.MOST_CONVERSATIONS)
        found = pairs.capped(pair for each in disputed for pair in pairs.preferences_in(each))
        seen, unseen = pairs.split_by_user(found)
    users = len({each.voter for each in found})
    run.note(pairs=len(found), users=users)
    if len(found) < pairs.MIN_PAIRS or users < pairs.MIN_USERS:
        wanted = f"It takes {pairs.MIN_PAIRS} pairs from {pairs.MIN_USERS} users."
        how = "They come from `retry` and `edit` feedback, on chats that name their user."
        off = "The channel keeps no chats: set it with --keep-chats."
        run.note(reason=f"{wanted} {how if lineup.keep_chats else off}")
        return False
    if not held_out:
        for name, part in ((_TRAIN, seen), (_HELD_OUT, unseen)):
            place.write(name, "".join(f"{each.model_dump_json()}\n" for each in part))
    run.trained_pairs, run.held_out = len(seen), unseen
    run.note(held_out_pairs=len(unseen))
    say(f"{len(seen):,} pairs are to train on, and {len(unseen):,} from other users to measure by.")
    return True


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=6 * 60 * MINUTE)
def measure_rivals(run: ImproveRun) -> None:
    """Measure the champion's reward model, and that of each earlier challenger still deployed."""
    from audition.channels.accuracy import coin, marks_of

    own = HOUSE + training.reward_name(run.channel)
    deployed = registry().records.find(status=Status.DEPLOYED)
    rivals = [run.champion, *(each for each in deployed if each.submission.reward_repo == own)]
    marks = {}
    for rival in rivals:
        uri, formatter = rival.reward_artifact_uri, rival.submission.reward_formatter
        if uri and formatter and uri not in marks:
            folder = _on_disk(uri, run.scratch() / rival.submission_id)
            marks[uri] = marks_of(folder, formatter, run.held_out)
            say(f"The reward model of {rival.submission_id} ranks {marks[uri].mean():.1%} right.")
            if rival is run.champion and training.can_be_trained_further(folder):
                run.start_from = rival
    run.rivals = list(marks.values())
    before = marks.get(run.champion.reward_artifact_uri or "", coin(run.held_out))
    run.note(accuracy_before=float(before.mean()))


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MAX_TRAIN_SECONDS + 24 * 60 * MINUTE)
def train_reward(run: ImproveRun, changes: Mapping[str, Any]) -> Finetuned:
    """Start a run of `finetune`, once, and wait for it."""
    dataset = f"{checked_location(run.place().uri)}/{_TRAIN}"
    finetune = training.finetune_for(dataset, run.trained_pairs, run.start_from, changes)
    parameters = {"settings": finetune.model_dump(mode="json")}
    key = f"improve:{run.flow_run_id}"
    run_id = start_run(
        "finetune/finetune", run.channel, parameters, as_subflow=True, idempotency_key=key
    )
    say(f"The finetune run {run_id} trains {finetune.base_model} for {finetune.max_steps:,} steps.")
    while (ended := read_run(run_id)).state in UNFINISHED:
        end_if_told_to()
        time.sleep(_POLL_SECONDS)
    if result := results_place().read(f"{ended.name}.json"):
        return Finetuned.model_validate_json(result)
    if failure := published_failure(run_id):
        # The fine-tune has had its retries.
        raise replace(
            failure, kind="permanent" if failure.kind == "transient" else failure.kind
        ).exception()
    raise PermanentError(
        "run_failed",
        f"The finetune run {run_id} ended as {ended.state}. {ended.message}",
        "Mend what it names, then run `audition improve` again. --set changes the fine-tune.",
    )


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=6 * 60 * MINUTE)
def is_better(run: ImproveRun, trained: Finetuned) -> bool:
    from audition.channels.accuracy import ERROR_RATE, marks_of, p_value

    folder = _on_disk(_uri(trained), run.scratch() / "trained")
    learnt_in = Manifest.model_validate_json((folder / MANIFEST).read_bytes()).sources[0]
    formatter = TypeAdapter[FormatterChoice](FormatterChoice).validate_python(
        learnt_in["formatter"]
    )
    marks = marks_of(folder, formatter, run.held_out)
    chance = p_value(marks, run.rivals, run.held_out)
    run.note(accuracy_after=float(marks.mean()), p_value=chance)
    say(f"The new reward model ranks {marks.mean():.1%} right.")
    return chance <= ERROR_RATE


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def discard_reward(run: ImproveRun, trained: Finetuned) -> None:
    store = current_storage().store()
    if place := StorePlace.within(store, _uri(trained)):
        place.delete()
    store.delete_files(results_place().prefix, [f"{trained.name}.json"])
    run.note(reason="The new reward model is not proven better than those in use, or than a coin.")


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def submit_challenger(
    run: ImproveRun, trained: Finetuned, follow_ups: bool, actor: str | None
) -> None:
    """Name the reward model, and start a deploy of the champion with it, once."""
    assert trained.output_dir
    reward = registry().house_rewards.add(training.reward_name(run.channel), trained.output_dir, {})
    submissions, champion = registry().submissions, run.champion.submission_id
    submission_id = start_deploy(
        training.challenger_of(run.champion, submissions.submitted(champion), reward),
        f"improve:{run.flow_run_id}",
        follow_ups,
        actor or caller(),
        # A repo that a developer chose gains no rights by being the champion.
        remote=submissions.is_remote(champion),
    )
    run.note(reward_repo=HOUSE + reward.name, submission_id=submission_id)


def _read(lines: bytes) -> list["Preference"]:
    from audition.channels.pairs import Preference

    return list(map(Preference.model_validate_json, lines.splitlines()))


def _uri(trained: Finetuned) -> str:
    assert trained.output_dir
    return (
        trained.output_dir if is_stored(trained.output_dir) else Path(trained.output_dir).as_uri()
    )


def _on_disk(uri: str, copy: Path) -> Path:
    storage = current_storage()
    place = StorePlace.within(storage.store(), uri)
    if place and is_stored(uri):  # With the block's own keys.
        cast("S3Store", place.store).fetch(place.prefix, copy)
        return copy
    return verified_folder(uri, storage.address(), copy)
