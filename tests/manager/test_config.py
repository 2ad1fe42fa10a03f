import pytest

from palette import PaletteConfig

WANTED = PaletteConfig(always_visible=["read"], max_results=3)
FILES = {
    "palette.toml": '# mine\nalways_visible = ["read"]\nmax_results = 3\n',
    "pyproject.toml": '[project]\n[tool.palette]\nalwaysVisible = ["read"]\nmaxResults = 3',
    "palette.json": '{\n// mine\n"alwaysVisible": ["read"],\n"maxResults": 3,\n}\n',
    "palette.yaml": "always_visible:\n  - read\n\nmax_results: 3\n",
    "cordis.patch.yml": """
- id: other
  config: {key: !!js process.exit(1), also: !!python/object/apply:os.abort []}
- insert:
    - id: tool-palette
      config: {alwaysVisible: [read], maxResults: 3}
""",
}


@pytest.mark.parametrize(
    "settings",
    [
        {"always_visible": [""]},
        {"always_visible": [" read"]},
        {"always_visible": ["read", "read"]},
        {"always_visible": ["tool_search"]},
        {"always_visible": "read"},
        {"defer": []},
        {"defer": [""]},
        {"keep": [""]},
        {"max_results": 0},
        {"max_results": True},
        {"max_unlocked": 1.5},
        {"ranker": "magic"},
        {"ranker": object()},
        {"colour": "red"},
    ],
)
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        PaletteConfig(**settings)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_each_format_reads_alike_however_it_was_saved(tmp_path, name, saved):
    (tmp_path / name).write_bytes(saved(FILES[name]).encode())
    plugins_way = (
        {"max_load_bytes": None, "max_catalog_bytes": 0} if name.startswith("cordis") else {}
    )
    assert PaletteConfig.from_file(tmp_path / name) == WANTED.model_copy(update=plugins_way)


def test_a_tool_search_row_hides_only_declarations(tmp_path):
    (path := tmp_path / "cordis.patch.yml").write_text("- {id: tool-search, config: {defer: [x*]}}")
    wanted = PaletteConfig(
        defer=["x*"],
        enforce=False,
        share_with_ancestors=False,
        max_load_bytes=None,
        max_catalog_bytes=0,
    )
    assert PaletteConfig.from_file(path) == wanted


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.toml", b"max_results = 0", "max_results"),
        ("a.toml", b"maxResult = 1", "maxResult: unknown key.*max_results"),
        ("a.toml", b"maxResults = 1\nmax_results = 2", "max_results.*one spelling"),
        ("a.toml", b"keep = [", "end of document"),
        ("a.toml", "keep = []".encode("utf-16"), "UTF-8"),
        ("a.json", b'{"keep": [], "keep": []}', "keep"),
        ("a.yaml", b"keep: []\nkeep: []", "line 2 repeats the key 'keep'"),
        ("a.yaml", b"just words", "top level"),
        ("a.ini", b"", "format"),
        ("pyproject.toml", b"[project]", r"no \[tool.palette\]"),
        ("a.yml", b"- id: other", "tool-palette"),
        ("a.yml", b"- id: tool-search", "needs `defer`"),
        ("a.yml", b"- {id: tool-palette, config: {maxResults: !!js 1}}", "maxResults"),
        ("a.yml", b"- {id: tool-palette, config: {}}\n- {id: tool-search, config: {}}", "has 2"),
        ("a.toml", None, "cannot read"),
    ],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        PaletteConfig.from_file(tmp_path / name)
