from palette import Palette
from tests.helpers import CATALOGUE, found, runtime_with, tool


def new_palette():
    """Another worker's palette, with the same tools."""
    palette = Palette(runtime_with(*(tool(*entry) for entry in CATALOGUE.items())))
    palette.load()
    return palette


def teach(palette, query, name, parent=None, **agent):
    with palette.runtime.agents.create("teacher", parent, **agent) as teacher:
        palette.search(teacher, query)
        palette.search(teacher, names=[name])
        assert not teacher.execute_sync(name, {}).is_error


def ask(palette, query, parent=None, **agent):
    with palette.runtime.agents.create("asker", parent, **agent) as asker:
        return found(palette.search(asker, query, unlock=False))


def tenant(runtime, id):
    runtime.register(tool(f"{id}_payroll"), scope=(owner := runtime.agents.create(id)))
    return owner
