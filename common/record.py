"""The base of every description that travels as JSON."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from greenroom.common.errors import MalformedError, printable


class Record(BaseModel):
    """Frozen plain data that is checked as it is parsed."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, ser_json_inf_nan="constants")

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join([cls.__name__, *map(str, problem["loc"])])
            raise MalformedError(printable(f"{where}: {problem['msg']}")) from None
