"""The tables of settings.md, from the settings' own docstrings: `python -m docs.settings_tables`."""

import json
from collections import defaultdict

from pydantic import BaseModel

from docs.tables import DOCS, filled, table
from greenroom.learner.algorithms.registry import ALGORITHMS
from greenroom.learner.config.descriptions import meaning
from greenroom.learner.config.run_settings import RunSettings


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
