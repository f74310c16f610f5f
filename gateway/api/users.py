"""The people and programs that may use the console, the API and MCP."""

import re
import sqlite3
from collections.abc import Iterable

import msgspec

from gateway.api.passwords import Passwords
from gateway.core.clock import iso
from gateway.core.failure import Failure
from gateway.core.identity import OWNER
from gateway.store.database import Transaction
from gateway.store.store import Store
from gateway.writes.journal.audit import Audit

# No brackets or colon, so that nobody can be called `(owner)` or `pipeline:NAME` in the audit trail.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")


class User(msgspec.Struct, frozen=True, rename="camel"):
    """A person or a program, and the roles that it holds."""

    name: str
    roles: tuple[str, ...]
    has_password: bool
    created: str
    suspended: bool
    """Came back with a backup or an older journal, and can do nothing until reinstated."""


def user_from_row(row: sqlite3.Row) -> User:
    roles = msgspec.json.decode(row["roles"], type=tuple[str, ...])
    return User(
        row["name"], roles, row["password_hash"] is not None, iso(row["created"]), bool(row["is_suspended"])
    )


def no_such_user(name: str) -> Failure:
    return Failure("NOT_FOUND", f"there is no user {name!r:.80}; see: plantgate users list")


def suspended(what: str, command: str) -> Failure:
    cause = "since a backup or an older journal was put back"
    return Failure("UNAUTHENTICATED", f"{what} is suspended, {cause}; the gateway's owner can run: {command}")


def require_in_good_standing(user: User) -> User:
    if user.suspended:
        raise suspended(user.name, f"plantgate users reinstate {user.name}")
    return user


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Failure("INVALID_INPUT", "a user name is up to 64 letters (A to Z), digits and . _ @ -")


class Users:
    """The stored users. Names are the same in any case. Only the data directory's owner changes them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._audit = Audit(store)
        self._passwords = Passwords()

    async def list(self) -> list[User]:
        return [
            user_from_row(row) for row in await self._store.journal.all("SELECT * FROM users ORDER BY name")
        ]

    async def was_removed_since(self, name: str, write: str) -> bool:
        """Whether the audit trail has this user's removal after a write's first entry."""
        removals = await self._store.journal.all(
            "SELECT detail FROM audit WHERE event = 'user.removed' "
            "AND number > (SELECT min(number) FROM audit WHERE write = ?)",
            (write,),
        )
        return any(msgspec.json.decode(row["detail"])["user"].lower() == name.lower() for row in removals)

    async def add(self, name: str, password: str | None, roles: Iterable[str]) -> None:
        """Add a user. Without a password, the user can act only through tokens."""
        check_name(name)
        hashed = None if password is None else await self._passwords.hash(password)
        held = sorted(set(roles))
        async with self._store.journal.transaction() as transaction:
            added = await transaction.execute(
                "INSERT OR IGNORE INTO users (name, roles, password_hash, created) VALUES (?, ?, ?, ?)",
                (name, msgspec.json.encode(held), hashed, self._store.clock.now().wall),
            )
            if not added.rowcount:
                raise Failure("CONFLICT", f"there is already a user {name}")
            await self._audit.append(transaction, OWNER.name, "user.added", {"user": name, "roles": held})

    async def remove(self, name: str) -> None:
        """Remove a user, with their sessions and tokens."""
        async with self._store.journal.transaction() as transaction:
            await _change(transaction, "DELETE FROM users", name)
            await self._audit.append(transaction, OWNER.name, "user.removed", {"user": name})

    async def set_password(self, name: str, password: str) -> None:
        """Change a user's password, and sign them out everywhere."""
        hashed = await self._passwords.hash(password)
        async with self._store.journal.transaction() as transaction:
            await _change(transaction, "UPDATE users SET password_hash = ?", name, hashed)
            await transaction.execute("DELETE FROM sessions WHERE user = ?", (name,))
            await self._audit.append(transaction, OWNER.name, "user.password", {"user": name})

    async def set_roles(self, name: str, roles: Iterable[str]) -> None:
        held = sorted(set(roles))
        async with self._store.journal.transaction() as transaction:
            await _change(transaction, "UPDATE users SET roles = ?", name, msgspec.json.encode(held))
            await self._audit.append(transaction, OWNER.name, "user.roles", {"user": name, "roles": held})

    async def reinstate(self, names: Iterable[str]) -> None:
        """Lift these users' suspension. Their tokens stay suspended."""
        async with self._store.journal.transaction() as transaction:
            for name in names:
                await _change(transaction, "UPDATE users SET is_suspended = 0", name)
                await self._audit.append(transaction, OWNER.name, "user.reinstated", {"user": name})


async def _change(transaction: Transaction, statement: str, name: str, *values: object) -> None:
    if not (await transaction.execute(f"{statement} WHERE name = ?", (*values, name))).rowcount:
        raise no_such_user(name)
