"""The verbs that API authors use for one and the same operation."""

from palette.search.text import words

_OPERATIONS = """
    create add make new insert generate
    get fetch retrieve read obtain
    get show display view see
    list enumerate show
    search find lookup look query locate
    update edit modify change set
    delete remove erase drop clear
    run execute launch start invoke
    stop cancel abort terminate kill
    send post submit
    save write store
    copy duplicate clone
    calculate compute
    check verify validate
"""

SYNONYMS: dict[str, set[str]] = {}
"""From a stem to the other stems of its lines."""

for _line in _OPERATIONS.splitlines():
    _stems = {word.stem for word in words(_line)}
    for _stem in _stems:
        SYNONYMS.setdefault(_stem, set()).update(_stems - {_stem})
