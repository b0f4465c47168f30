"""Errors particular to the service."""

from fraudgate.errors import FraudgateError


class Unavailable(FraudgateError):
    """Kafka, Redis or the archive cannot be used now. The same call may work later."""
