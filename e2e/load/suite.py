"""Steady, Poisson, burst and cloning traffic, and then all of them mixed, three times over."""

import asyncio
import sys

import numpy as np

from e2e.load.scenarios import Traffic
from e2e.load.target import heading, open_target, parser, row, verdict

ORDER = ["steady", "poisson", "bursts", "clones", "mix", "mix", "mix"]


async def run(target, share=1.0, order=ORDER):
    outcomes = []
    heading("Scenario", "Requests", "Failures", "Audio, s", "Median wait, s", "95th percentile, s")
    async with target.client() as client:
        traffic = Traffic(client, target.is_demo, share)
        for name in order:
            outcomes += (part := await getattr(traffic, name)())
            summarise(name, part)
    summarise("all", outcomes)
    return outcomes


def summarise(name, outcomes):
    waits = np.percentile([outcome.wait for outcome in outcomes], [50, 95]).round(1)
    failures = sum(outcome.fault is not None for outcome in outcomes)
    row(name, len(outcomes), failures, round(sum(outcome.seconds for outcome in outcomes)), *waits)


def main():
    options = parser(__doc__)
    options.add_argument("--share", type=float, default=1.0, help="of the full counts")
    args = options.parse_args()
    with open_target(args) as target:
        outcomes = asyncio.run(run(target, args.share))
        return verdict(target, [outcome.fault for outcome in outcomes if outcome.fault])


if __name__ == "__main__":
    sys.exit(main())
