from hypothesis import strategies as st

TRICKY = ['"""', "\\", "from", "self", "list", "type: ignore", "Tools", "a-b", "a_b", "é", "\x00\r"]
TEXT = st.sampled_from(TRICKY) | st.text(max_size=12)
NAMES = TEXT.filter(lambda name: name and name == name.strip())
KEYWORDS = st.sampled_from(
    [
        *("type", "properties", "items", "anyOf", "oneOf", "allOf", "not", "enum", "const"),
        *("$ref", "$defs", "required", "description", "default", "additionalProperties"),
    ]
)
LEAVES = (
    st.sampled_from(["object", "array", "string", "null", "#", "#/properties/from", "#/items"])
    | TEXT
    | st.booleans()
    | st.none()
    | st.integers(-1, 1)
)
JSON = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS | TEXT, inner, max_size=4),
    max_leaves=12,
)
NODES = st.recursive(
    st.dictionaries(KEYWORDS, JSON, max_size=3),
    lambda inner: st.fixed_dictionaries(
        {"type": st.just("object"), "properties": st.dictionaries(TEXT, inner, max_size=3)},
        optional={"anyOf": st.lists(inner, max_size=2), "required": st.lists(TEXT, max_size=2)},
    ),
    max_leaves=5,
)
"""Schemas, most of them plausible and many of them wrong."""
