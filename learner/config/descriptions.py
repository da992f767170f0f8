"""What each setting means, from the docstring that follows its field."""

from typing import get_args

from pydantic import BaseModel


def meaning(model: type[BaseModel], key: str) -> str:
    """A setting that only changes its default has its base class's description."""
    fields = [owner.model_fields.get(key) for owner in model.__mro__ if issubclass(owner, BaseModel)]
    text = " ".join(next((field.description for field in fields if field and field.description), "").split())
    choices = [f"`{x}`" for x in get_args(model.model_fields[key].annotation) if isinstance(x, str)]
    return f"{text} One of {', '.join(choices)}.".strip() if choices else text
