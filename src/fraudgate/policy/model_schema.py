"""The columns that a model takes, as `tune` or `train` settled them. It holds no user's row."""

from typing import Literal, TypeAlias

from pydantic import Field

from fraudgate.policy.profiles import Profile
from fraudgate.types import Document

TEXT_DTYPES = ("object", "str", "string")
Dtype: TypeAlias = Literal[
    "float64", "float32", "Float64", "int64", "Int64", "bool", "boolean", "object", "str", "string"
]


class ColumnSchema(Document):
    name: str
    dtype: Dtype | None = Field(description="The pandas type; null if the model drops the column")
    categorical: bool = Field(False, description="The model takes it as a pandas category")
    gap_is_none: bool = Field(False, description="The model met gaps as None, not as NaN")
    nullable: bool = True
    takes_infinity: bool = True
    presence: float | None = Field(None, ge=0, le=1, description="The share of rows with a value")
    spellings: tuple[str, ...] = Field((), description='Text to pass on as it is, such as "NA"')

    @property
    def kind(self) -> Literal["number", "text"]:
        return "text" if self.dtype in TEXT_DTYPES else "number"


class ModelSchema(Document):
    model: str = Field(description="The hash of the model that it describes")
    columns: tuple[ColumnSchema, ...]
    check_score: float | None = Field(None, description="Its score for one made-up row")
    profiles: tuple[tuple[str, Profile], ...] = Field((), description="Those it uses, by name")
