"""Generated tools and queries, with the sizes and word frequencies of real ones.

They serve for times and costs. They say nothing about the quality of a ranking.
"""

import random
from functools import cache
from itertools import accumulate, product

VERBS = ["get", "list", "create", "update", "delete", "search", "add", "set", "move", "run"]
TOOLS_IN_A_SERVER = 21
TOOLS_IN_A_SET = {"mcp": 634, "bfcl": 1090, "metatool": 199}
QUERIES = 220

_SYLLABLES = ["".join(each) for each in product("bdfgklmnprtvz", "aiou")]
_WORDS = random.Random(0).sample(["".join(each) for each in product(_SYLLABLES, repeat=3)], 6000)
_ZIPF = [*accumulate(1 / rank for rank in range(1, len(_WORDS) + 1))]


@cache
def tools(name):
    """Return a set's tools, as in a `tools/list` result. One takes about 1 KB."""
    chance, entries = random.Random(name), {}

    def text(mean_words):
        count = 3 + int(chance.expovariate(1 / mean_words))
        return " ".join(chance.choices(_WORDS, cum_weights=_ZIPF, k=count)).capitalize() + "."

    while len(entries) < TOOLS_IN_A_SET[name]:
        server = f"{name}{len(entries) // TOOLS_IN_A_SERVER}"
        verb, nouns = chance.choice(VERBS), chance.sample(_WORDS[100:1100], 2)
        parameters = {
            each: {"type": chance.choice(["string", "integer"]), "description": text(9)}
            for each in chance.sample(_WORDS[:300], chance.randint(1, 9))
        }
        tool = f"mcp__{server}__{verb}_{'_'.join(nouns)}"
        entries[tool] = {
            "name": tool,
            "description": f"{verb.capitalize()} {' '.join(nouns)}. {text(25)}",
            "inputSchema": {"type": "object", "properties": parameters},
            "annotations": {"readOnlyHint": verb in ("get", "list", "search")},
        }
    return [*entries.values()]


def queries(name):
    """Return queries that each have two of their tool's words, and one other."""
    chance = random.Random(name)

    def query(entry):
        own = chance.sample(entry["description"].lower().replace(".", "").split()[:5], 2)
        return {"query": " ".join([*own, chance.choice(_WORDS[:500])]), "relevant": [entry["name"]]}

    return [*map(query, chance.choices(tools(name), k=QUERIES))]
