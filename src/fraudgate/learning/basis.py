"""What a table of thresholds was learned from. It travels with the policy."""

from fraudgate.schema import Document


class Basis(Document):
    pass
