"""Two gloo processes on loopback. This file is also the program that each of them runs."""

import copy
import os
import subprocess
import sys
from datetime import timedelta
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from descend.torch import SGD, SVRG

WRAPPER_OPTIONS = [
    {},
    {"gradient_as_bucket_view": True},
    {"find_unused_parameters": True},
    {"static_graph": True},
]


def backward(model, batch):
    loss = nn.functional.mse_loss(model(batch[:, :3]), batch[:, 3:])
    loss.backward()
    return loss


def train(model, snapshot_batches, step_batches):
    optimizer, closure = SVRG(model, lr=0.1, momentum=0.5, weight_decay=0.01), partial(backward, model)
    for _ in range(2):
        optimizer.snapshot(snapshot_batches, closure)
        for batch in step_batches:
            optimizer.step(partial(closure, batch))
    return optimizer.gradient_variance(step_batches, closure)


def check_sgd(rank):
    torch.manual_seed(0)
    data = torch.randn(24, 4, dtype=torch.float64)
    for options in WRAPPER_OPTIONS:
        single = nn.Sequential(nn.Linear(3, 260), nn.Tanh(), nn.Linear(260, 1)).double()
        wrapped = DistributedDataParallel(copy.deepcopy(single), **options)
        # The processes' generators differ, as they do for dropout.
        with torch.random.fork_rng():
            torch.manual_seed(rank)
            for model, batch in ((single, data), (wrapped, data[rank::2])):
                optimizer = SGD(model.parameters(), 22)
                for _ in range(22):
                    optimizer.zero_grad()
                    optimizer.step(partial(backward, model, batch))
        torch.testing.assert_close(wrapped.module.state_dict(), single.state_dict(), rtol=0, atol=1e-4)
        assert_equal_in_all_processes(wrapped)


def assert_equal_in_all_processes(model):
    own = nn.utils.parameters_to_vector(model.parameters()).detach()
    first = own.clone()
    torch.distributed.broadcast(first, src=0)
    assert torch.equal(own, first)


def check_svrg(rank):
    torch.manual_seed(0)
    data = torch.randn(23, 4, dtype=torch.float64)
    # The last batches have 4 and 3 rows.
    shard = data[rank::2].split(4)
    for options in WRAPPER_OPTIONS:
        single = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)).double()
        if "find_unused_parameters" in options:
            single.unused = nn.Parameter(torch.ones(2, dtype=torch.float64))
        wrapped = DistributedDataParallel(copy.deepcopy(single), **options)
        assert train(wrapped, shard, shard[:2]) == pytest.approx(train(single, [data], data[:16].split(8)))
        torch.testing.assert_close(wrapped.module.state_dict(), single.state_dict(), rtol=0, atol=1e-13)

    model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 1)).double()
    wrapped = DistributedDataParallel(model)
    torch.manual_seed(rank)
    train(wrapped, shard, shard)
    assert model[1].num_batches_tracked == 6
    assert_equal_in_all_processes(model)

    with pytest.raises(ValueError, match="same number of batches"):
        train(wrapped, shard[rank:], shard)


def test_two_processes_take_the_steps_of_one(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, __file__, (tmp_path / "store").as_uri()]
    processes = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(2)]
    try:
        assert [process.wait(timeout=180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    store, rank = sys.argv[1], int(sys.argv[2])
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", store, timedelta(seconds=90), world_size=2, rank=rank)
    check_sgd(rank)
    check_svrg(rank)
    torch.distributed.destroy_process_group()
