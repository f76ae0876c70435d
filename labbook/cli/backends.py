"""`labbook backends`."""

from typing import Any

from labbook import plugins
from labbook.cli import options, output
from labbook.cli.flags import describe
from labbook.errors import LabbookError
from labbook.formats import Format, Table


def backends(form: output.Format = output.TABLE, as_json: options.Json = False) -> None:
    """List the installed backends. `labbook run NAME --help` shows one's flags."""
    found = [_facts(name) for name in plugins.installed()]
    if as_json or form == Format.JSON:
        output.print_json(found)
        return
    columns = ["name", "package", "parent", "description"]
    output.print_table(Table(columns, [[each.get(c) for c in columns] for each in found]), form)


def _facts(name: str) -> dict[str, Any]:
    package = plugins.installed()[name].dist
    facts = {"name": name, "package": package and package.name, "description": describe(name)}
    try:
        backend = plugins.backend(name)
    except LabbookError:
        return facts | {"usable": False}
    return facts | {
        "usable": True,
        "version": backend.version,
        "parent": " or ".join(backend.parent_backends()) or None,
        "settings": list(backend.model_fields),
        "presets": list(backend.presets),
        "measures": list(backend.measures()),
        "figures": backend.figures(),
    }
