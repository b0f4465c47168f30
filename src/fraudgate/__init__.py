"""Cost-optimal fraud thresholds.

Each name is imported on first use, so that a command pays only for the libraries it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fraudgate.errors import FraudgateError as FraudgateError
    from fraudgate.learning.tuning import calibrated_policy as calibrated_policy
    from fraudgate.learning.tuning import calibrated_probability as calibrated_probability
    from fraudgate.offline.predict import predict_fraud as predict_fraud
    from fraudgate.offline.profiles import profile_features as profile_features
    from fraudgate.optimise.estimator import CostThresholdClassifier as CostThresholdClassifier
    from fraudgate.optimise.limits import best_recall_at_precision as best_recall_at_precision
    from fraudgate.optimise.limits import (
        optimal_threshold_within_limits as optimal_threshold_within_limits,
    )
    from fraudgate.optimise.limits import (
        optimal_thresholds_by_segment as optimal_thresholds_by_segment,
    )
    from fraudgate.optimise.sweep import cost_ratio_range as cost_ratio_range
    from fraudgate.optimise.sweep import expected_cost as expected_cost
    from fraudgate.optimise.sweep import optimal_threshold_by_cost as optimal_threshold_by_cost
    from fraudgate.optimise.sweep import threshold_sweep as threshold_sweep
    from fraudgate.policy.costs import CostMatrix as CostMatrix
    from fraudgate.policy.file import read_policy as read_policy
    from fraudgate.policy.file import write_policy as write_policy
    from fraudgate.policy.limits import Limits as Limits
    from fraudgate.policy.money import Money as Money
    from fraudgate.policy.policy import Policy as Policy
    from fraudgate.policy.segments import Segmentation as Segmentation
    from fraudgate.records.fields import Fields as Fields
else:
    _MODULE_OF = {
        "CostMatrix": "policy.costs",
        "CostThresholdClassifier": "optimise.estimator",
        "Fields": "records.fields",
        "FraudgateError": "errors",
        "Limits": "policy.limits",
        "Money": "policy.money",
        "Policy": "policy.policy",
        "Segmentation": "policy.segments",
        "best_recall_at_precision": "optimise.limits",
        "calibrated_policy": "learning.tuning",
        "calibrated_probability": "learning.tuning",
        "cost_ratio_range": "optimise.sweep",
        "expected_cost": "optimise.sweep",
        "optimal_threshold_by_cost": "optimise.sweep",
        "optimal_threshold_within_limits": "optimise.limits",
        "optimal_thresholds_by_segment": "optimise.limits",
        "predict_fraud": "offline.predict",
        "profile_features": "offline.profiles",
        "read_policy": "policy.file",
        "threshold_sweep": "optimise.sweep",
        "write_policy": "policy.file",
    }
    __all__ = list(_MODULE_OF)

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'fraudgate' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"fraudgate.{_MODULE_OF[name]}"), name)
        return globals()[name]

    def __dir__():
        return __all__
