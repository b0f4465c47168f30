"""What the routes work with."""

from typing import Annotated, TypeAlias

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from fraudgate.policy.policy import Policy
from fraudgate_stream.console.monitor import Monitor
from fraudgate_stream.operations.analysis import Analysis
from fraudgate_stream.operations.editor import existing, live_policy
from fraudgate_stream.operations.proposals import Proposals
from fraudgate_stream.operations.status import Status, system_status
from fraudgate_stream.operations.tokens import Holder, Tokens
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Settings

# The guard checks tokens. This only puts the scheme into the OpenAPI document.
BEARER = Depends(HTTPBearer(auto_error=False))


class Installation:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = PolicyStore(settings)
        self.tokens = Tokens(settings)
        self.analysis = Analysis(settings)
        self.archive = self.analysis.archive
        self.proposals = Proposals(settings, self.store, self.archive)
        self.monitor = Monitor(self.status, settings.telemetry.stall_seconds)

    def policy(self) -> Policy:
        return existing(live_policy(self.store))

    def status(self) -> Status:
        return system_status(self.settings, self.store, self.archive)


async def _installation(request: Request) -> Installation:
    installation: Installation = request.app.state.installation
    return installation


async def _caller(request: Request) -> Holder:
    holder: Holder = request.user
    return holder


System: TypeAlias = Annotated[Installation, Depends(_installation)]
Caller: TypeAlias = Annotated[Holder, Depends(_caller)]
