"""Users who are left out of whatever is read. Only salted digests of their ids are kept."""

import hashlib
from collections.abc import Iterable

from pydantic import BaseModel


class ForgottenUsers(BaseModel, frozen=True):
    salt: str = ""
    digests: tuple[str, ...] = ()

    def digest_of(self, user_id: str) -> str:
        """As DuckDB's `sha256(salt || user_id)`."""
        return hashlib.sha256((self.salt + user_id).encode()).hexdigest()

    def including(self, user_ids: Iterable[str]) -> "ForgottenUsers":
        return ForgottenUsers(salt=self.salt, digests=tuple(sorted({*self.digests, *map(self.digest_of, user_ids)})))


NOBODY = ForgottenUsers()
