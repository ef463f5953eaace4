"""Turns the figures of all rounds into a Markdown table of medians."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from .servers import PRODUCTS
from .workloads import NOTHING, WORKLOADS, Line

Figures = dict[str, float]

# By figure: what the table shows of Sluice beside each workload's own figure.
COSTS = {
    "milliseconds": "Median call, ms",
    "p99_milliseconds": "p99, ms",
    "cpu_microseconds": "CPU a unit, µs",
    "peak_mebibytes": "Peak MiB",
}
# A peer with this share of the do-nothing server's figure cannot be beaten twice over.
NEAR_LIMIT = 0.7


@dataclass
class Series:
    """The rounds of one workload on one server."""

    rounds: list[Figures] = field(default_factory=list)
    error: str | None = None

    def values(self, figure: str) -> list[float]:
        return [] if self.error else [each[figure] for each in self.rounds if figure in each]

    def median(self, figure: str) -> float | None:
        return median(values) if (values := self.values(figure)) else None


# By workload and server.
Results = dict[tuple[str, str], Series]


def rounded(value: float) -> str:
    """Three significant digits, which is more than the noise allows."""
    return f"{float(f'{value:.3g}'):,.10g}"


def quantity(value: float, unit: str) -> str:
    return f"{rounded(value)}{'' if unit in ('x', '/s') else ' '}{unit}"


@dataclass(frozen=True)
class Comparison:
    against: str
    ratio: float
    target: float | None
    is_peer: bool = False

    def __str__(self) -> str:
        text = f"{rounded(self.ratio)}x {self.against}"
        return (
            judged(text, self.ratio >= self.target, f"{rounded(self.target)}x")
            if self.target
            else text
        )


def judged(text: str, passed: bool, target: str) -> str:
    return f"{text} (goal {target})" if passed else f"**{text} (goal {target})**"


@dataclass(frozen=True)
class Row:
    workload: str
    title: str
    line: Line
    ours: Series
    comparisons: list[Comparison]

    def cells(self) -> list[str]:
        value = self.ours.median(self.line.figure)
        figure = "failed" if value is None else quantity(value, self.line.unit)
        if value is not None and self.line.below:
            figure = judged(figure, value < self.line.below, f"under {rounded(self.line.below)}")
        is_first = self.line is WORKLOADS[self.workload].lines[0]
        is_rate = self.line.figure == "rate"
        costs = (
            self.ours.median(cost) if is_first and (is_rate or cost != "milliseconds") else None
            for cost in COSTS
        )
        return [
            f"`{self.workload}`",
            self.title,
            figure,
            "; ".join(map(str, self.comparisons)),
            *(rounded(cost) if cost else "" for cost in costs),
        ]


def comparisons(name: str, line: Line, results: Results) -> Iterator[Comparison]:
    def series(workload: str, server: str) -> Series:
        return results.get((workload, server), Series())

    def advantage(server: str, other: str) -> float | None:
        """Round by round, because the machine's speed changes from one round to the next."""
        ours, theirs = (series(name, each).values(line.figure) for each in (server, other))
        return median(map(line.advantage, ours, theirs)) if ours and theirs else None

    for server, target in line.times.items():
        if ratio := advantage("sluice", server):
            is_peer = server != NOTHING
            if is_peer and (nearness := advantage(server, NOTHING) or 0) >= NEAR_LIMIT:
                target = NEAR_LIMIT / nearness
            yield Comparison(PRODUCTS[server].title, ratio, target, is_peer)
    for other, share in line.share.items():
        ours, theirs = (series(each, "sluice").median(line.figure) for each in (name, other))
        if ours and theirs:
            yield Comparison(f"`{other}`", line.advantage(ours, theirs), share)


def rows(results: Results, suffix: str = "") -> list[Row]:
    return [
        Row(name, line.title + suffix, line, series, list(comparisons(name, line, results)))
        for (name, server), series in results.items()
        if server == "sluice"
        for line in WORKLOADS[name].lines
    ]


def table(report: list[Row]) -> str:
    lines = [
        ["Workload", "Work", "Sluice", "Ratios", *COSTS.values()],
        ["---", "---", "--:", "---", *["--:"] * len(COSTS)],
        *(row.cells() for row in report),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
