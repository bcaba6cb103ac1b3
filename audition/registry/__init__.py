"""The database of submissions, services, votes, channels and keys. It settles runs' races."""

from audition.registry.artifacts import Artifacts, Build
from audition.registry.battles import Battles
from audition.registry.channel_replies import ChannelReplies
from audition.registry.channels import Channels
from audition.registry.database import Database
from audition.registry.facts import Facts
from audition.registry.follow_ups import FollowUps
from audition.registry.house_rewards import HouseRewards
from audition.registry.invites import Invites
from audition.registry.journal import Journal
from audition.registry.kept_chats import KeptChats
from audition.registry.keys import Keys
from audition.registry.ledger import Upkeep
from audition.registry.replies import Replies
from audition.registry.results import Results
from audition.registry.services import ServiceStates
from audition.registry.sharing import Sharing
from audition.registry.slots import Slots
from audition.registry.submissions import Submissions, Ticket
from audition.registry.views import Views
from audition.registry.vote_sums import VoteSums
from audition.registry.voters import Voters
from audition.registry.votes import Votes

__all__ = ["Build", "Database", "Registry", "Ticket"]


class Registry:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.submissions = Submissions(database)
        self.artifacts = Artifacts(database)
        self.facts = Facts(database)
        self.services = ServiceStates(database)
        self.sharing = Sharing(database)
        self.slots = Slots(database)
        self.journal = Journal(database)
        self.follow_ups = FollowUps(database)
        self.results = Results(database)
        self.replies = Replies(database)
        self.votes = Votes(database)
        self.voters = Voters(database)
        self.vote_sums = VoteSums(database)
        self.battles = Battles(database)
        self.channels = Channels(database)
        self.channel_replies = ChannelReplies(database)
        self.kept_chats = KeptChats(database)
        self.house_rewards = HouseRewards(database)
        self.keys = Keys(database)
        self.invites = Invites(database)
        self.upkeep = Upkeep(database)
        self.records = Views(database)
