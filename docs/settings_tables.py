"""The tables of settings.md, from the settings' own docstrings: `python -m docs.settings_tables`."""

import ast
import inspect
import json
from collections import defaultdict
from functools import cache
from itertools import pairwise
from typing import get_args

from pydantic import BaseModel

from docs.tables import DOCS, filled, table
from greenroom.learner.algorithms.registry import ALGORITHMS
from greenroom.learner.settings import RunSettings


@cache
def statements(owner: type) -> list[ast.stmt]:
    (definition,) = ast.parse(inspect.getsource(owner)).body
    assert isinstance(definition, ast.ClassDef)
    return definition.body


def meaning(model: type[BaseModel], key: str) -> str:
    choices = [f"`{x}`" for x in get_args(model.model_fields[key].annotation) if isinstance(x, str)]
    for owner in model.__mro__[: model.__mro__.index(BaseModel)]:
        for field, after in pairwise(statements(owner)):
            if isinstance(field, ast.AnnAssign) and ast.unparse(field.target) == key and isinstance(after, ast.Expr):
                return str(ast.literal_eval(after.value)) + (f" One of {', '.join(choices)}." if choices else "")
    raise LookupError(f"{key} has no docstring")


def default(model: type[BaseModel], key: str) -> str:
    field = model.model_fields[key]
    unset = field.is_required() or field.default_factory or field.default is None
    return "" if unset else f"`{json.dumps(field.default)}`"


def page() -> str:
    run = [(f"`{key}`", default(RunSettings, key), meaning(RunSettings, key)) for key in RunSettings.model_fields]
    models = {name: algorithm.settings_type for name, algorithm in ALGORITHMS.items()}
    rows = []
    for key in dict.fromkeys(key for model in models.values() for key in model.model_fields):
        by_meaning: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name, model in models.items():
            if key in model.model_fields:
                by_meaning[meaning(model, key)][default(model, key) or "none"].append(name)
        for text, defaults in by_meaning.items():
            parts = [
                f"{x} ({'all' if len(names) == len(models) else ', '.join(names)})" for x, names in defaults.items()
            ]
            rows.append((f"`{key}`", "<br>".join(parts), text))
    heading = ("Setting", "Default", "Meaning")
    return filled("settings.md", {"run": table(heading, run), "algorithms": table(heading, rows)})


if __name__ == "__main__":
    (DOCS / "settings.md").write_text(page(), encoding="utf-8")
