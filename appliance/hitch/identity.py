"""Who makes a call, and so whose jobs, approvals and sessions it may reach."""

from dataclasses import dataclass

# Stands for both the grant and the client in the owner's own calls.
OWNER_ID = "owner"


@dataclass(frozen=True)
class Identity:
    """A grant. A client id is not enough, since every ChatGPT account has the same one."""

    grant_id: str
    client_id: str
    # The grant is from a version of hitch that did not store which grant a record belongs to.
    is_migrated: bool = False

    @property
    def is_owner(self) -> bool:
        return self.grant_id == OWNER_ID

    def owns(self, grant_id: str | None) -> bool:
        """Returns whether a record stored with this grant id is within reach.

        A record with none is older than grant ids, and stays with the grants that are as old.
        """
        return self.is_owner or (
            self.is_migrated if grant_id is None else grant_id == self.grant_id
        )


OWNER_IDENTITY = Identity(OWNER_ID, OWNER_ID)
