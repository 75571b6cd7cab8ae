"""descend.torch.SGD against tuned Adam, tuned SGD, Prodigy and Schedule-Free, on one thread of a CPU.

    python benchmarks/networks.py [TASK ...] [--data FOLDER]             # whatever is not saved yet
    python benchmarks/networks.py --data FOLDER --again times            # a few minutes
    python benchmarks/networks.py --data FOLDER --again descend          # after a change to the optimiser

Each run is saved in results/networks/ as it ends. docs/benchmarks.md describes the method.
"""

import json
import math
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import RESULTS, argument_parser, machine, markdown
from network_tasks import TASKS, Task
from page import refresh
from torch import nn

SEEDS = (0, 1, 2)
TUNED = ("Adam", "SGD")
RIVALS = (*TUNED, "Prodigy", "Schedule-Free")
RATES = [float(f"{digit}e{power}") for power in range(-12, 3) for digit in (1, 3)]
# descend also runs for these shares of the steps. Its loss at a rival's time is interpolated between them.
SHARES = (0.075, 0.15, 0.3, 0.6, 1.0)
TURNS, MOST_TIMED_STEPS = 10, 1000


def optimiser_for(name: str, model: nn.Module, steps: int, rate: float | None) -> torch.optim.Optimizer:
    if name == "descend":
        from descend.torch import SGD

        return SGD(model.parameters(), steps=steps)
    if name == "Prodigy":
        from prodigyopt import Prodigy

        return Prodigy(model.parameters())
    if name == "Schedule-Free":
        from schedulefree import AdamWScheduleFree

        optimiser = AdamWScheduleFree(model.parameters(), warmup_steps=steps // 20)
        optimiser.train()
        return optimiser
    if name == "Adam":
        return torch.optim.Adam(model.parameters(), rate)
    return torch.optim.SGD(model.parameters(), rate, momentum=0.9)


class Run:
    """The seed fixes the first weights and the batches, whatever the optimiser."""

    def __init__(self, task: Task, name: str, rate: float | None, steps: int, seed: int) -> None:
        torch.manual_seed(seed)
        self.task, self.name, self.steps = task, name, steps
        self.model = task.build()
        self.optimiser = optimiser_for(name, self.model, steps, rate)
        self.rate = self.optimiser.param_groups[0]["lr"]
        self.training_rows = len(task.targets) - task.held_out
        self.batches = enumerate(self._batches(torch.Generator().manual_seed(seed)))

    def _batches(self, generator: torch.Generator) -> Iterator[torch.Tensor]:
        for _ in count():
            order = torch.randperm(self.training_rows, generator=generator)
            yield from order.unfold(0, self.task.batch, self.task.batch)

    def advance(self, steps: int) -> None:
        for k, rows in islice(self.batches, steps):
            if self.name not in ("descend", "Schedule-Free"):
                warm_up, decay = (k + 1) / (self.steps / 20), 1 - k / self.steps
                self.optimiser.param_groups[0]["lr"] = self.rate * min(warm_up, decay)
            self.optimiser.zero_grad()
            self.task.loss(self.model, rows).backward()
            self.optimiser.step()

    @torch.no_grad()
    def score(self) -> float:
        if self.name == "Schedule-Free":
            self.optimiser.eval()
        rows = torch.arange(len(self.task.targets))[-self.task.held_out :]
        loss = float(self.task.loss(self.model.eval(), rows))
        return loss if math.isfinite(loss) else math.inf


class Race:
    """One task, and the file of its results."""

    def __init__(self, task: Task, file: Path) -> None:
        self.task, self.file = task, file
        self.record: dict[str, Any] = json.loads(file.read_text()) if file.exists() else {}

    def save(self) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_text(json.dumps(self.record, indent=1) + "\n")

    def loss(self, name: str, rate: float | None, steps: int, seed: int) -> float:
        losses = self.record.setdefault(name, {})
        key = f"{steps} steps, seed {seed}" + (f", rate {rate}" if rate else "")
        if key not in losses:
            run = Run(self.task, name, rate, steps, seed)
            run.advance(steps)
            losses[key] = float(f"{run.score():.5g}")
            print(f"{self.file.stem}: {name}, {key}: {losses[key]}", flush=True)
            self.save()
        return losses[key]

    def rate(self, name: str) -> float | None:
        """Walk along the grid, on the first seed, to a rate that beats both of its neighbours."""
        if name not in TUNED:
            return None

        def loss(index: int, seed: int = SEEDS[0]) -> float:
            return self.loss(name, RATES[index], self.task.steps, seed)

        best = RATES.index(self.task.first_rates[TUNED.index(name)])
        # Where all three diverge, the first and smallest is taken.
        while (found := min(range(max(best - 1, 0), best + 2), key=loss)) != best:
            best = found
        # A rate that fails on another seed would flatter descend.
        while max(loss(best, seed) for seed in SEEDS) > 2 * loss(best):
            best -= 1
        return RATES[best]

    def losses(self, name: str, share: float = 1.0) -> list[float]:
        return [self.loss(name, self.rate(name), round(share * self.task.steps), seed) for seed in SEEDS]

    def seconds(self) -> dict[str, float]:
        """Processor time for a step, gradient included. They take turns, so a busy spell slows all alike."""
        if "times" not in self.record:
            names, turn = ("descend", *RIVALS), min(self.task.steps, MOST_TIMED_STEPS) // TURNS
            runs = {name: Run(self.task, name, self.rate(name), self.task.steps, SEEDS[0]) for name in names}
            seconds = dict.fromkeys(names, 0.0)
            for _ in range(TURNS):
                for name, run in runs.items():
                    start = time.process_time()
                    run.advance(turn)
                    seconds[name] += (time.process_time() - start) / (turn * TURNS)
            self.record["times"] = {"seconds": seconds, "machine": machine(), "torch": torch.__version__}
            self.save()
        return self.record["times"]["seconds"]

    def loss_in_the_time_of(self, rival: str) -> float:
        """descend's. It gets no more steps than a slower rival had."""
        share = self.seconds()[rival] / self.seconds()["descend"]
        above = int(np.searchsorted(SHARES, share))
        nearest = SHARES[max(above - 1, 0) : above + 1]
        means = [np.mean(self.losses("descend", each)) for each in nearest]
        return math.exp(np.interp(math.log(share), np.log(nearest), np.log(means)))


def _geometric_means(rows: list[list[float]]) -> list[str]:
    return [f"{mean:.2f}" for mean in np.exp(np.log(rows).mean(axis=0))]


def equal_steps(races: dict[str, Race]) -> str:
    rows, ratios = [], []
    for task, race in races.items():
        ours = race.losses("descend")
        means = {name: np.mean(race.losses(name)) for name in ("descend", *RIVALS)}
        cells = [
            f"**{mean:.4g}**" if mean == min(means.values()) else f"{mean:.4g}" for mean in means.values()
        ]
        cells[0] += f" ± {np.std(ours, ddof=1):.1g}"
        for column, name in enumerate(TUNED, 1):
            cells[column] += f" ({race.rate(name):g})"
        rows.append([f"`{task}`", TASKS[task].__doc__, f"{race.task.steps:,}", *cells])
        ratios.append([means["descend"] / mean for mean in means.values()])
    rows.append(["descend's loss over theirs", "Geometric mean", "", *_geometric_means(ratios)])
    return markdown(["Equal steps", "", "Steps", "descend", "Tuned Adam", "Tuned SGD", *RIVALS[2:]], rows)


def equal_time(races: dict[str, Race]) -> str:
    ratios = {}
    for task, race in races.items():
        slower = race.seconds()["descend"] / race.seconds()["Adam"]
        losses = [race.loss_in_the_time_of(name) / np.mean(race.losses(name)) for name in RIVALS]
        ratios[task] = [slower, *losses]
    rows = [[f"`{task}`", *(f"{ratio:.2f}" for ratio in row)] for task, row in ratios.items()]
    rows.append(["Geometric mean", *_geometric_means(list(ratios.values()))])
    headings = ["Equal time", "A step's time over Adam's", "Loss over tuned Adam's", "Over tuned SGD's"]
    return markdown([*headings, *(f"Over {name}'s" for name in RIVALS[2:])], rows)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--again", nargs="+", default=[], choices=["times", "descend", *RIVALS])
    parser.add_argument("--results", type=Path, default=RESULTS / "networks")
    parser.add_argument("--page", type=Path, help="rewrite the tables in it, such as docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"no such task: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    races = {}
    for name in options.tasks or TASKS:
        races[name] = race = Race(TASKS[name](options.data), options.results / f"{name}.json")
        for part in options.again:
            race.record.pop(part, None)
    tables = f"{equal_steps(races)}\n\n{equal_time(races)}"
    print(tables)
    if options.page:
        refresh(options.page, {"networks": tables})


if __name__ == "__main__":
    main()
