"""How often each ranker finds a right tool."""

from statistics import fmean

from tests.benchmarks.common import SETS, indexed, shown, table


def run(data):
    found = {}
    for name in SETS:
        tools, queries = data.tools(name), [each["query"] for each in data.queries(name)]
        for ranker in ("semantic", "lexical"):
            found.setdefault(f"palette, {ranker}", {})[name] = ours(ranker, tools, queries)
        for peer, build in data.peers().items():
            search = build(tools)
            found.setdefault(peer, {})[name] = [search(query, 8) for query in queries]

    def labelled(ranker, name):
        return zip(data.queries(name), found[ranker][name], strict=True)

    def hits(ranker, name, k, kind=None):
        return 100 * fmean(
            not set(query["relevant"]).isdisjoint(names[:k])
            for query, names in labelled(ranker, name)
            if query["relevant"] and kind in (None, query.get("kind"))
        )

    scores = {k: {r: [hits(r, name, k) for name in SETS] for r in found} for k in (8, 1)}
    for k, by_ranker in scores.items():
        rows = [[r, *(f"{x:.1f}" for x in (*each, fmean(each)))] for r, each in by_ranker.items()]
        table([f"hit@{k}, %", *SETS, "mean"], rows)
    kinds = sorted({query["kind"] for query in data.queries("mcp") if query["relevant"]})
    rows = [[r, *(f"{hits(r, 'mcp', 8, kind):.0f}" for kind in kinds)] for r in found]
    table(["hit@8 on mcp, %", *kinds], rows)
    if data.chart:
        draw({r: fmean(each) for r, each in scores[8].items()}, data.chart)


def ours(ranker, tools, queries):
    with indexed(tools, ranker=ranker, max_query_chars=10_000) as (palette, agent):
        results = [palette.search(agent, query, unlock=False) for query in queries]
    return [shown(result)[:8] for result in results]


def draw(means, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "palette"})
    names = sorted(means, key=means.get)
    figure, axes = pyplot.subplots(figsize=(7, 2.6), layout="constrained")
    colours = ["#2a6fdb" if name.startswith("palette") else "#a9b0ba" for name in names]
    axes.bar_label(axes.barh(names, [*map(means.get, names)], color=colours), fmt="%.1f", padding=3)
    axes.set(xlim=(0, 100), xlabel="A right tool is among the first 8 (%, mean of three sets)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
