"""The client's verbs that start, check, repair and stop an installation, and let people in."""

from audition.client.verbs import Verbs
from audition.embedded.control import StackInfo
from audition.inputs.fields import validated
from audition.operations import doctor, invites, keys, selftest, starting, status
from audition.operations.invites import InviteTerms
from audition.records.invites import Invite, NewInvite
from audition.records.keys import Key, NewKey
from audition.records.selftest import Device, SelftestReport
from audition.records.status import InstallationStatus
from audition.records.upkeep import Diagnosis, Reconciliation


class OperatingVerbs(Verbs):
    def reconcile(self, dry_run: bool = False, *, wait: bool = True) -> Reconciliation:
        """Repair what a crash has left. `wait` follows the deploys and teardowns that it starts."""
        from audition.operations.reconciling import reconcile

        return self._call(reconcile, dry_run, wait)

    def status(self) -> InstallationStatus:
        """Say whether all is well, in seconds. A problem is returned, and not raised."""
        found = self._call(status.status)
        return found.model_copy(update={"gateway_url": self.gateway_url})

    def doctor(self, *, gpu: bool = False) -> Diagnosis:
        """Check each configured service. A fault is returned, with its fix, and not raised.

        With `gpu`, it also runs `selftest` on the GPU pool.
        """
        return self._call(doctor.doctor, gpu)

    def selftest(self, device: Device | None = None) -> SelftestReport:
        """Check quantizing, generation, ranking and training on this machine, with tiny models.

        Left out, `device` is `cuda` if the machine has a card. A fault is returned, not raised.
        """
        return self._call(selftest.selftest, device)

    def create_key(self, name: str, role: str = "developer") -> NewKey:
        """Make a key for the gateway. It is in the result, and can never be read again."""
        return self._call(keys.create_key, name, role).linked_to(self.gateway_url)

    def keys(self) -> list[Key]:
        """List the gateway's keys, oldest first."""
        return self._call(keys.list_keys)

    def revoke_key(self, key_id: str) -> Key:
        """Revoke a key at once, and sign out the browsers that use it."""
        return self._call(keys.revoke_key, key_id)

    def create_invite(
        self, name: str, max_guests: int | None = None, days: float | None = None
    ) -> NewInvite:
        """Make a link that gives each guest a voter identity. It can never be read again.

        Unless told otherwise, it takes 25 guests, for 14 days.
        """
        terms = validated(InviteTerms, {"name": name, "max_guests": max_guests, "days": days})
        return self._call(invites.create_invite, terms).linked_to(self.gateway_url)

    def invites(self) -> list[Invite]:
        """List the invites, oldest first."""
        return self._call(invites.list_invites)

    def revoke_invite(self, invite_id: str, *, void: bool = False) -> Invite:
        """Close an invite, and sign its guests out for good. `void` also voids their votes."""
        return self._call(invites.revoke_invite, invite_id, void)

    def up(self) -> StackInfo:
        """Start the stack and its gateway, bring back local services, and reconcile."""
        return self._call(starting.up)

    def down(self) -> StackInfo:
        """Stop every process of this home. Deployed models stay `deployed`, for `up` to restore."""
        return self._call(starting.down)

    @property
    def prefect_url(self) -> str | None:
        """The address of the Prefect UI, if a server is running. A gateway does not tell."""
        return self._backend.prefect_url

    @property
    def gateway_url(self) -> str | None:
        """The gateway that is in use, or this home's if it is running."""
        return self._backend.gateway_url
