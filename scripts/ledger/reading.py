"""Can the concepts be read, named and searched? And the same concepts in a transformer."""

from .results import interval, table
from .tables import CENTRED_AND_RAW, centred_and_raw, markdown, title


def intruder() -> str:
    found = table("intruder", "readability").assign(lead=lambda rows: rows.intruder - rows.intruder_random)
    rows = []
    for (count, method), own in found.groupby(["n_concepts", "method"]):
        by_class = own.groupby("class").lead.mean()
        scores = (f"{own[name].mean():.2f}" for name in ("intruder", "intruder_random"))
        lead = f"{interval(by_class):+.2f}"
        means = own.mean(numeric_only=True)
        rows.append((str(count), title(method), *scores, lead, f"{means.nearest:.2f}", centred_and_raw(means)))
    rows.sort(key=lambda row: (int(row[0]), -float(row[2])))
    return markdown(
        ["Concepts", "Method", "Intruder found", "Random vectors", "Lead", "Nearest", CENTRED_AND_RAW], rows
    )


def names() -> str:
    rows = [
        ("offered" if offered else "withheld", str(len(own)), f"{interval(own.own):.2f}", f"{own.shuffled.mean():.2f}")
        for offered, own in reversed(list(table("names", "readability").groupby("offered")))
    ]
    return markdown(["Names", "Concepts", "Its own phrase wins", "A shuffled one wins"], rows)


def search() -> str:
    rows = [
        (f"“{row.phrase}”", str(row["rank"]), f"{row['first']:.2f}", f"{row['mean']:.2f}")
        for _, row in table("search", "readability").iterrows()
    ]
    return markdown(["Phrase", "Rank of the mark's concept", "AUROC of the first", "Of a concept picked blindly"], rows)


def transformer() -> str:
    columns = {"coherence": "Coherence", "shapley": "Shapley: mean", "shapley_least": "least"}
    columns |= {"size": "Size", "gap": "Gap", "forward_passes": "Forward passes"}
    rows = [
        (
            row["class"],
            row.method,
            centred_and_raw(row),
            *("" if row.isna()[name] else f"{row[name]:.2f}" for name in columns),
        )
        for _, row in table("shares", "transformer").iterrows()
    ]
    return markdown(["Class", "Method", CENTRED_AND_RAW, *columns.values()], rows)
