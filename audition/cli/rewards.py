"""The `reward` commands, and `improve`."""

from typing import TYPE_CHECKING, Annotated

import typer

import audition
from audition.base.errors import PermanentError
from audition.cli.changes import parse_changes
from audition.cli.finetuning import report_training, say_progress
from audition.cli.group import CommandGroup
from audition.cli.interrupting import cancelling
from audition.cli.options import ChannelName, FollowUps, Wait
from audition.cli.output import print_table, report, say

if TYPE_CHECKING:
    from audition.records.rewards import Improvement

app = CommandGroup()
reward = CommandGroup("Name reward models, for anyone to submit with `reward_repo: house:NAME`.")
app.add_typer(reward, name="reward")

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The NAME in `house:NAME`.")]


@app.verb()
def improve(
    channel: ChannelName,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="FIELD=VALUE",
            help="A field of a finetune file, such as base_model. It can be repeated.",
        ),
    ] = None,
    follow_ups: FollowUps = True,
    wait: Wait = True,
) -> int:
    """Train a reward model on a channel's feedback, and deploy a challenger with it.

    Nothing is deployed unless it ranks held-out users' pairs better than the champion does.
    """
    client, training = audition.Client(), parse_changes(changes)
    result = started = client.improve(channel, training, follow_ups=follow_ups, wait=False)
    if wait:
        with cancelling("the run of improve", lambda: _cancelled(client, started)):
            result = client.follow_improve(started, say_progress)
    else:
        say("Its result will be the run's artifact `improve`, in the Prefect UI.", aside=True)
    return report_training(client, result)


@reward.verb("set")
def set_reward(
    name: _Name,
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A Hub repo, a folder, or a fine-tune's output.")
    ],
    revision: Annotated[str, typer.Option(help="A branch, tag or commit, pinned now.")] = "main",
) -> None:
    """Check a reward model, and make it the next version of a name."""
    named = audition.Client().set_reward(name, source, revision)
    report(named, f"house:{named.name} is now {named.version}: {named.location}")


@reward.verb("list")
def list_rewards() -> None:
    """List every version of each named reward model."""
    report(
        audition.Client().rewards(),
        lambda found: print_table(
            (f"house:{r.name}", r.version, f"{r.timestamp:%F %T}", r.location) for r in found
        ),
        if_empty="No reward model has a name. `audition reward set NAME SOURCE` gives one.",
    )


@reward.verb("delete")
def delete_reward(name: _Name) -> None:
    """Take a name out of use. Its files stay, and so do the submissions that have it."""
    was = audition.Client().delete_reward(name)
    report(was, f"house:{was.name} is out of use. {was.location} stays as it is.")


def _cancelled(client: "audition.Client", started: "Improvement") -> PermanentError:
    """Cancel the run, and say what Ctrl-C has left of it."""
    client.cancel_improve(started.channel)
    if error := client.follow_improve(started).error:
        return PermanentError(error.code, error.message, error.fix)
    message = "Interrupted, but the run had just finished."
    return PermanentError("interrupted", message, "`audition list` shows any challenger.")
