"""Prints the tables of docs/settings.md from the settings' own help texts."""

import json

from lzero_ext.config.section import Section
from lzero_ext.config.settings import Settings


def settings_reference(section: type[Section] = Settings, path: str = "") -> str:
    rows, below = [], []
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            below.append(settings_reference(type(field.default), f"{path}.{name}".lstrip(".")))
        else:
            default = "unset" if field.default is None else f"`{json.dumps(field.default).strip(chr(34))}`"
            rows.append(f"| `{name}` | {default} | {field.description} |\n")
    title = f"`{path}`" if path else "Top level"
    return "\n".join([f"### {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}", *below])


if __name__ == "__main__":
    print(settings_reference(), end="")
