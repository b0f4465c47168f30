"""The route that lists the rules. They are changed through `/api/changes`."""

from fastapi import APIRouter

from fraudgate_stream.console.routes import System
from fraudgate_stream.operations.rule_effects import RuleListing, list_rules

rule_router = APIRouter(tags=["policy"])


@rule_router.get("/rules")
def show_rules(system: System) -> RuleListing:
    """Every rule, with its hits and its estimated gain or loss."""
    return list_rules(system.settings, system.store.require(), system.archive)
