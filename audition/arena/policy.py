"""The rules by which a model is retired. The retirement block stores them."""

from pydantic import BaseModel, Field

RETIREMENT_BLOCK = "audition-retirement"

_CENTURY_HOURS = 100 * 365 * 24


class Retirement(BaseModel):
    bar_percentile: float = Field(
        default=50,
        ge=0,
        le=100,
        description="The rating that a model must be proven below, as a percentile of all in its "
        "group, retired ones included. 50 is the median, and 0 retires nobody for its rating.",
    )
    error_rate: float = Field(
        default=0.01,
        gt=0,
        le=0.2,
        description="The chance that a model at the bar is ever retired for its rating, however "
        "often it is looked at. Also the chance that a channel's champion ever loses its place to "
        "a model that is no better, over all of its challengers.",
    )
    min_battles: int = Field(
        default=100,
        ge=1,
        description="No rule retires a model with fewer battles than this. Here and below, they "
        "are effective battles: each voter's influence is capped.",
    )
    min_voters: int = Field(
        default=3,
        ge=1,
        description="No rule retires a model with fewer distinct voters than this. A team of one "
        "sets it to 1.",
    )
    trust_unnamed_votes: bool = Field(
        default=True,
        description="Take each imported vote that names no voter for a different person's. Off: "
        "only votes that name their voter can retire a model.",
    )
    style_control: bool = Field(
        default=False,
        description="Judge by the ratings that allow for the replies' length and Markdown.",
    )
    battle_quota: int | None = Field(
        default=None,
        ge=1,
        description="Retire a model that has had more battles than this, however good it is. "
        "Left out: no quota.",
    )
    capacity: int | None = Field(
        default=None,
        ge=1,
        description="Retire the lowest rated while more models than this are deployed. "
        "Left out: no limit.",
    )
    pinned: list[str] = Field(
        default_factory=list, description="Ids of submissions that are never retired or torn down."
    )
    min_active: int = Field(
        default=2,
        ge=0,
        description="Leave at least this many deployed that have passed the floors. A battle takes "
        "two.",
    )
    max_retirements: int = Field(
        default=3,
        ge=0,
        description="The most models that one run retires, proven losers first. 0 turns retiring "
        "off.",
    )
    reprieve_battles: int = Field(
        default=1000,
        ge=0,
        description="A retired model that is redeployed gets this many more battles before any "
        "rule applies to it again.",
    )
    grace_hours: float = Field(
        default=30 * 24,
        ge=0,
        le=_CENTURY_HOURS,
        description="Tear down a model that the schedule retired, or that failed, this long ago, "
        "if its weights can still be had from the Hub.",
    )
    max_teardowns: int = Field(
        default=10, ge=0, description="The most models that one run tears down. 0 turns that off."
    )
    retention_hours: float = Field(
        default=30 * 24,
        gt=0,
        le=_CENTURY_HOURS,
        description="How long a battle's conversation, replies and user id are kept, and a "
        "channel's replies, feedback and chats. Votes stay.",
    )
