"""Signing in and out, and what every page of the console shows."""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeAlias

import msgspec
from pydantic import Field
from starlette.requests import Request

from connectors.contract import Json
from gateway.api.access import Who
from gateway.api.parameters import Supplied
from gateway.api.replies import JsonReply
from gateway.api.router import Router
from gateway.api.routes.parts import (
    CurrentConfig,
    TheAccess,
    TheDemo,
    TheNotifier,
    TheReviews,
    TheWrites,
)
from gateway.api.routes.pipelines import startable
from gateway.api.routes.shared import Body, Limit
from gateway.api.sessions import csrf_token
from gateway.core.clock import iso
from gateway.core.failure import Failure
from gateway.core.identity import Identity
from gateway.core.log import log
from gateway.notify.notice import Notice, card_link
from gateway.notify.reviews import Reviews
from gateway.runtime.announcements import in_brief
from gateway.writes.executor import Executor

router = Router("session", "/api")

_Describer: TypeAlias = Callable[[Identity, str | None], Awaitable[JsonReply]]
"""Gives what every page shows to someone, who may have a session's secret."""


class Login(Body):
    """A user's name and password."""

    name: Annotated[str, Field(max_length=256)]
    password: Annotated[str, Field(max_length=1024)]


def _describer(
    writes: TheWrites, reviews: TheReviews, config: CurrentConfig, demo: TheDemo, access: TheAccess
) -> _Describer:
    async def describe(who: Identity, secret: str | None) -> JsonReply:
        waiting = 0
        if who.may("agent_approval:read"):
            awaiting = await writes.awaiting(who)
            waiting = sum(write.is_unsettled or who.name not in write.approved_by for write in awaiting)
            waiting += len(await reviews.awaiting(who))
        stop = writes.stopped
        return JsonReply(
            {
                "name": who.name,
                "roles": sorted(who.roles),
                "permissions": sorted(who.permissions),
                "csrfToken": secret and csrf_token(secret),
                "signOutCookie": access.sign_out_cookie,
                "waiting": waiting,
                "mayStart": bool(startable(config, who)),
                "stopped": stop and {"by": stop.by, "reason": stop.reason, "at": iso(stop.at.wall)},
                "writesStopped": writes.is_stopped,
                "demo": demo and {"label": demo.label, "faults": dict(demo.faults)},
            }
        )

    return describe


Describe: TypeAlias = Annotated[_Describer, Supplied(_describer)]


@router.post("/login")
async def log_in(body: Login, request: Request, access: TheAccess, describe: Describe) -> JsonReply:
    """Start a session, for a browser. Its POSTs must carry `csrfToken` in the header X-CSRF-Token."""
    address = access.address_of(request)
    try:
        user, secret = await access.sessions.open(body.name.strip(), body.password, address)
    except Failure as failure:
        if failure.code == "UNAUTHENTICATED":  # without the name: people type passwords there
            log.warning("login refused", address=address)
        raise
    log.info("signed in", user=user.name, address=address)
    reply = await describe(access.identity_of(user), secret)
    reply.set_cookie(access.cookie, secret, secure=access.is_secure, httponly=True, samesite="strict")
    return reply


@router.post("/logout")
async def log_out(request: Request, access: TheAccess) -> JsonReply:
    await access.sessions.close(request.cookies.get(access.cookie, ""))
    reply = JsonReply({})
    reply.delete_cookie(access.cookie, secure=access.is_secure, httponly=True, samesite="strict")
    return reply


@router.get("/session")
async def session(request: Request, access: TheAccess, describe: Describe) -> JsonReply:
    """Who is asking and what they may do, or null for a stranger."""
    try:
        who = await access.identify(request)
    except Failure as failure:
        if failure.code != "UNAUTHENTICATED":
            raise
        return JsonReply(None)
    return await describe(who, request.cookies.get(access.cookie))


@router.get("/feed")
async def feed(
    notifier: TheNotifier,
    writes: TheWrites,
    reviews: TheReviews,
    who: Who,
    before: str | None = None,
    limit: Limit = 50,
) -> JsonReply:
    """The notifications for your roles, newest first. One about a request has its present `state`."""
    notices = await notifier.feed(who, before, limit)
    return JsonReply(
        [msgspec.structs.asdict(each) | await _standing(each, writes, reviews) for each in notices]
    )


@router.post("/demo/faults/{name}")
async def inject_fault(name: str, demo: TheDemo) -> JsonReply:
    """Only in the demo."""
    if demo is None or name not in demo.faults:
        raise Failure("NOT_FOUND", f"there is no simulated fault {name!r:.80}")
    demo.inject(name)
    return JsonReply({"injected": name})


async def _standing(notice: Notice, writes: Executor, reviews: Reviews) -> dict[str, Json]:
    """Where the write or review that it links to stands now, and whether it has stopped needing anyone."""
    link, cards = notice.link or "", card_link("")
    if not link.startswith(cards):
        return {}
    id = link.removeprefix(cards)
    if write := await writes.get(id):
        is_over = bool(write.settled_by) if notice.kind == "write_failed" else write.state != "pending"
        state = "settled" if write.settled_by else write.state
        # An edit may have changed the value since. The state is that of the present one.
        heading = notice.title.partition(": ")[0]
        return {"title": f"{heading}: {in_brief(write)}", "state": state, "isOver": is_over}
    review = await reviews.get(id)
    return {"state": review and review.state, "isOver": not review or review.state != "pending"}
