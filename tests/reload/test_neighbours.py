"""A watched folder imports its own modules, whatever another folder calls its own."""

from contextlib import ExitStack
from queue import Queue

import pytest

from palette.reload import Watcher

LAYOUTS = {
    "at the top": {"tools.py": "from _key import KEY\ndef key(): return KEY"},
    "in the function": {"tools.py": "def key():\n    import _key\n    return _key.KEY"},
    "through a helper": {
        "tools.py": "import _db.client\ndef key(): return _db.client.key()",
        "_db/client.py": "def key():\n    from _key import KEY\n    return KEY",
    },
    "in a package": {"tools.py": "from ._key import KEY\ndef key(): return KEY", "__init__.py": ""},
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_tenant_gets_its_own_helper(runtime, load, tmp_path, layout):
    palette, tenants = load(keep=["*"]), [runtime.agents.create(n, tenant=n) for n in "ab"]
    with ExitStack() as stack:
        for each in tenants:
            files = LAYOUTS[layout] | {"_key.py": f"KEY = {each.id!r}"}
            folder = write(tmp_path / each.id / "shop", files)
            stack.enter_context(Watcher(palette, tools=[folder], scope=each))
        assert [each.execute_sync("key", {}).text for each in tenants] == ["a", "b"]


def test_a_missing_helper_is_not_taken_from_another_folder(load, agent, tmp_path):
    palette, files = load(), LAYOUTS["at the top"]
    whole = write(tmp_path / "a", files | {"_key.py": "KEY = 'a'"})
    lacking = Watcher(palette, tools=[write(tmp_path / "b", files)], scope=agent)
    with Watcher(palette, tools=[whole]), pytest.raises(ValueError, match="_key"), lacking:
        pass


def test_a_failed_save_leaves_the_last_good_module_importable(load, agent, tmp_path):
    good = "import pickle\nclass _Box: pass\ndef pack(): return bool(pickle.dumps(_Box()))"
    reloads, folder = Queue(), write(tmp_path, {"tools.py": good})
    with Watcher(load(keep=["*"]), tools=[folder], on_reload=reloads.put):
        write(folder, {"tools.py": "1 / 0"})
        assert reloads.get(timeout=60).errors
        assert agent.execute_sync("pack", {}).value is True
