"""What each setting means, from the docstring that follows its field."""

import ast
import inspect
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import get_args

from pydantic import BaseModel


def meaning(model: type[BaseModel], key: str) -> str:
    """Empty for a user's setting that has no docstring."""
    choices = [f"`{x}`" for x in get_args(model.model_fields[key].annotation) if isinstance(x, str)]
    owners = model.__mro__[: model.__mro__.index(BaseModel)]
    text = next((_docstrings(owner)[key] for owner in owners if key in _docstrings(owner)), "")
    return f"{text} One of {', '.join(choices)}.".strip() if choices else text


@cache
def _docstrings(owner: type) -> dict[str, str]:
    with suppress(OSError, TypeError, SyntaxError):  # there may be no source
        (definition,) = ast.parse(inspect.getsource(owner)).body
        assert isinstance(definition, ast.ClassDef)
        return {
            ast.unparse(field.target): " ".join(str(after.value.value).split())
            for field, after in pairwise(definition.body)
            if isinstance(field, ast.AnnAssign)
            and isinstance(after, ast.Expr)
            and isinstance(after.value, ast.Constant)
        }
    return {}
