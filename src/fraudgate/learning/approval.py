"""What an operator's decisions mean for the feedback loop."""

from fraudgate.policy.basis import Basis
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.policy import Policy


def accept_proposal(current: Policy, proposal: Policy) -> Policy:
    """The current policy with the proposed table, which becomes the anchor for later moves."""
    return current.replace(
        default=proposal.default, thresholds=proposal.thresholds, basis=proposal.basis
    )


def with_costs(policy: Policy, costs: CostMatrix) -> Policy:
    """New costs. The basis keeps the old ones, so the next run knows what the change explains."""
    return policy.replace(costs=costs, basis=policy.basis or Basis(costs=policy.costs))
