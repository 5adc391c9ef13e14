"""Train a policy on recorded episodes: from the last two states to the next eight actions.

    python examples/train_policy.py episodes/

The first run records a controller that steers a puck to a goal, and writes one row for each step to that
folder. A state has no velocity, so the policy needs the state before too. It needs atdata's extra `torch`.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import atdata
from atdata.torch import DataLoader

TICK, HORIZON, REACHED = 0.2, 8, 0.1


@atdata.packable
class Step:
    episode: int
    state: NDArray[np.float32]
    """Where the puck is, seen from the goal."""
    action: NDArray[np.float32]
    """The force on it."""


def recorded(episodes: int) -> Iterator[Step]:
    random = np.random.default_rng(0)
    for episode in range(episodes):
        place, speed = random.uniform(-1, 1, 2), np.zeros(2)
        for _ in range(random.integers(15, 30)):
            force = -2 * place - 2.5 * speed
            yield Step(episode, place.astype(np.float32), force.astype(np.float32))
            speed += TICK * (force + random.normal(0, 0.3, 2))  # Gusts make it show how to recover.
            place = place + TICK * speed


def success_rate(policy: Callable[[torch.Tensor], torch.Tensor]) -> float:
    """Let the policy steer 200 pucks. It plans eight actions, and takes the first two."""
    place = torch.rand(200, 2) * 2 - 1
    before, speed = place, torch.zeros_like(place)
    for _ in range(15):
        for force in policy(torch.stack([before, place], 1)).unbind(1)[:2]:
            speed = speed + TICK * force
            before, place = place, place + TICK * speed
    return ((place.norm(dim=1) < REACHED) & (speed.norm(dim=1) < REACHED)).float().mean().item()


def main(folder: Path, epochs: int) -> None:
    if not folder.exists():
        atdata.write_dataset(recorded(300), folder)
    steps = atdata.load_dataset(folder, Step, split="train")
    windows = steps.windows({"state": [-1, 0], "action": range(HORIZON)}, within="episode")
    # Neighbouring windows share rows, so whole episodes go to one side.
    splits = windows.train_test_split(0.1, group="episode")

    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2 * HORIZON)
    policy = nn.Sequential(*layers, nn.Unflatten(1, (HORIZON, 2)))
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.01)

    def loss_of(batch: atdata.SampleBatch) -> torch.Tensor:
        """Actions past the end of an episode only repeat its last, and don't count."""
        return (policy(batch.state) - batch.action)[~batch.action_is_pad].square().mean()

    loader = DataLoader(splits["train"], batch_size=64, shuffle=True, seed=0)
    held_out = next(iter(DataLoader(splits["test"], batch_size=len(splits["test"]))))
    with torch.no_grad():
        print(f"reached before training: {success_rate(policy):.0%}")
    for epoch in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
        print(f"epoch {epoch}: test loss {loss_of(held_out).item():.4f}")
    with torch.no_grad():
        print(f"reached after training: {success_rate(policy):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    main(**vars(parser.parse_args()))
