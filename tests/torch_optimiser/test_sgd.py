"""descend.torch.SGD inside other people's training loops."""

import copy
import io
import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils._pytree import tree_leaves

from descend.torch import SGD


class Assorted(nn.Module):
    """A parameter of every kind. The linear layer's 300 inputs are too many for a whole basis."""

    def __init__(self, sparse=False):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(12, 25, padding_idx=3, sparse=sparse)
        self.filters = nn.Conv2d(2, 12, 3, padding=1)
        self.linear = nn.Linear(300, 4)
        self.zeros, self.scalar = nn.Parameter(torch.zeros(4, 2)), nn.Parameter(torch.tensor(1.0))
        self.frozen = nn.Parameter(torch.ones(2), requires_grad=False)
        self.unused, self.empty = nn.Parameter(torch.ones(3, 3)), nn.Parameter(torch.ones(0, 3))

    def forward(self, codes):
        images = self.table(codes).view(-1, 2, 5, 5)
        hidden = self.linear(self.filters(images).tanh().flatten(1))
        return self.scalar * hidden @ self.zeros + self.frozen + self.empty.sum()


CODES = torch.randint(12, (400, 16, 2), generator=torch.Generator().manual_seed(0))


def loss_of(model, step):
    codes = CODES[step].to(model.scalar.device)
    outputs = model(codes)
    return mse_loss(outputs, (codes % 3).to(outputs.dtype))


def train(model, optimizer, steps, scale=1.0):
    for step in steps:
        optimizer.zero_grad()
        (scale * loss_of(model, step)).backward()
        optimizer.step()
    return model


def trained(model, steps=25, **options):
    return train(model, SGD(model.parameters(), steps, **options), range(steps))


def assert_same(first, second, tolerance=0.0):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=tolerance)


def moves(optimizer, weights, steps):
    """How far each step moves a scalar whose gradient is always 1."""
    lengths = []
    for _ in range(steps):
        weights.data.zero_()
        weights.grad = torch.ones_like(weights)
        optimizer.step()
        lengths.append(-weights.item())
    return np.array(lengths)


def scalar():
    return nn.Parameter(torch.zeros((), dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_every_kind_of_parameter_learns_or_stays(dtype):
    first, model = Assorted().to(dtype), trained(Assorted().to(dtype), 100)
    assert loss_of(model, -1) < 0.01 * loss_of(first, -1)
    still = {name for name, p in model.named_parameters() if torch.equal(p, first.get_parameter(name))}
    assert still == {"frozen", "unused", "empty"}
    assert not model.table.weight[3].any()


def test_sparse_gradients_give_the_steps_of_dense_ones():
    assert_same(trained(Assorted(sparse=True).double()), trained(Assorted().double()), 1e-5)


def test_the_memory_format_changes_nothing():
    model = Assorted().double().to(memory_format=torch.channels_last)
    assert_same(trained(model), trained(Assorted().double()), 1e-5)
    assert model.filters.weight.is_contiguous(memory_format=torch.channels_last)


def test_a_closure_is_called_once_and_gradients_are_left_alone():
    model, seen = Assorted(), []
    optimizer = SGD(model.parameters(), 25)

    def closure():
        optimizer.zero_grad()
        loss = loss_of(model, len(seen))
        loss.backward()
        seen.append((loss, model.linear.weight.grad.clone()))
        return loss

    for _ in range(25):
        assert optimizer.step(closure) is seen[-1][0]
        assert torch.equal(model.linear.weight.grad, seen[-1][1])
    assert_same(model, trained(Assorted()))


def test_the_global_random_generator_is_left_alone():
    model = Assorted()
    before = torch.get_rng_state()
    trained(model, 2)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**30])
def test_the_unit_of_the_loss_changes_nothing(scale):
    model = Assorted()
    assert_same(train(model, SGD(model.parameters(), 25), range(25), scale), trained(Assorted()), 1e-6)


def test_lr_multiplies_the_step_and_schedulers_set_it():
    plain, scheduled = scalar(), scalar()
    optimizer = SGD([scheduled], 10, lr=0.5)
    scheduler, lengths = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8), []
    for _ in range(10):
        lengths.extend(moves(optimizer, scheduled, 1))
        scheduler.step()
    assert lengths == pytest.approx(moves(SGD([plain], 10), plain, 10) * 0.5 * 0.8 ** np.arange(10))


def test_groups_have_their_own_lr_and_decoupled_decay():
    plain, halved, decayed = weights = [nn.Parameter(torch.ones((), dtype=torch.float64)) for _ in range(3)]
    groups = [{"params": plain}, {"params": halved, "lr": 0.5}, {"params": decayed, "weight_decay": 0.01}]
    optimizer = SGD(groups, 16)
    for each in weights:
        each.grad = torch.full_like(each, 1000.0)
    optimizer.step()
    step = 1 - plain.item()
    assert 1 - halved.item() == pytest.approx(step / 2)
    # As in AdamW, the weight shrinks by the step size times the decay, whatever its gradient.
    assert (plain - decayed).item() == pytest.approx(0.01 * step, rel=0.01)


def test_after_the_planned_steps_it_warns_once_and_goes_on_slowly():
    weights = scalar()
    optimizer = SGD([weights], 10)
    planned = moves(optimizer, weights, 10)
    with pytest.warns(UserWarning, match="its 10 planned steps") as caught:
        later = moves(optimizer, weights, 5)
    assert [warning.filename for warning in caught] == [__file__]
    assert 0 < later.min() <= later.max() < planned[-1]


def test_it_learns_without_a_plan():
    model = Assorted()
    assert loss_of(train(model, SGD(model.parameters()), range(200)), -1) < 0.01 * loss_of(Assorted(), -1)


def test_a_group_added_later_warms_up_and_ends_with_the_run():
    early, late = scalar(), scalar()
    optimizer = SGD([early], 100)
    moves(optimizer, early, 85)
    optimizer.add_param_group({"params": late})
    lengths = moves(optimizer, late, 15)
    # The first step is held by a warm-up of 10 steps, and the last by the decay.
    assert lengths[[0, -1]] * math.sqrt(100 + 200) / 0.5 == pytest.approx([1 / 10, 1 / 100], rel=1e-3)


def saved_and_loaded(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("pause", [0, 3, 21])
def test_a_state_dict_resumes_bit_for_bit(dtype, pause):
    model, resumed = Assorted().to(dtype), Assorted().to(dtype)
    optimizer = SGD(model.parameters(), np.int64(45), weight_decay=0.1)
    resumed.load_state_dict(train(model, optimizer, range(pause)).state_dict())
    successor = SGD(resumed.parameters())
    successor.load_state_dict(saved_and_loaded(optimizer.state_dict()))
    assert_same(train(resumed, successor, range(pause, 45)), train(model, optimizer, range(pause, 45)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_goes_on_as_the_original(clone):
    model = Assorted()
    optimizer = SGD(model.parameters(), 25)
    twins = clone((train(model, optimizer, range(5)), optimizer))
    assert_same(train(*twins, range(5, 25)), train(model, optimizer, range(5, 25)))


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30])
@pytest.mark.parametrize("when", [0, 19])
def test_a_gradient_that_is_not_finite_moves_and_spoils_nothing(value, when):
    model = Assorted()
    optimizer = SGD(model.parameters(), 100, weight_decay=0.01)
    before = copy.deepcopy(train(model, optimizer, range(when)))
    loss_of(model, when).backward()
    model.linear.weight.grad[0, 0] = value
    optimizer.step()
    assert_same(model, before)
    assert all(leaf.isfinite().all() for leaf in tree_leaves(optimizer.state_dict()) if torch.is_tensor(leaf))
    assert loss_of(train(model, optimizer, range(when + 1, 100)), -1) < 0.02


def test_one_huge_gradient_does_not_stall_the_run():
    model = Assorted()
    optimizer = SGD(model.parameters(), 100)
    for steps, scale in ((range(3), 1.0), ([3], 1e12), (range(4, 100), 1.0)):
        train(model, optimizer, steps, scale)
    assert loss_of(model, -1) < 0.02


def test_gradients_of_zero_move_nothing_and_are_forgotten():
    model = Assorted()
    optimizer = SGD(model.parameters(), 120)
    assert_same(train(model, optimizer, range(20), scale=0.0), Assorted())
    assert loss_of(train(model, optimizer, range(100)), -1) < 0.02


def test_grad_scaler_skips_its_overflows_and_changes_nothing_else():
    model, scaler = Assorted(), torch.amp.GradScaler("cpu")
    optimizer = SGD(model.parameters(), 25)
    for step, scale in [(0, math.inf), *((step, 1.0) for step in range(25))]:
        optimizer.zero_grad()
        scaler.scale(scale * loss_of(model, step)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_same(model, trained(Assorted()))


def test_autocast_around_a_step_changes_nothing():
    model = Assorted()
    optimizer = SGD(model.parameters(), 25)
    for step in range(25):
        optimizer.zero_grad()
        loss_of(model, step).backward()
        with torch.autocast("cpu"):
            optimizer.step()
    assert_same(model, trained(Assorted()))


def test_steps_below_half_precision_add_up():
    """No step is as long as 0.001, and bfloat16's next number below 1 is 0.996."""
    ends = []
    for dtype in (torch.float32, torch.bfloat16):
        weights = nn.Parameter(torch.ones(3, dtype=dtype))
        optimizer = SGD([weights], 19, lr=0.014)
        for _ in range(19):
            weights.grad = torch.ones_like(weights)
            optimizer.step()
        ends.append(weights.detach())
    assert ends[1][0] < 1 and torch.equal(ends[0].bfloat16(), ends[1])


def test_one_group_may_mix_precisions():
    weights = [
        nn.Parameter(torch.zeros(2, 3, dtype=t)) for t in (torch.float64, torch.float32, torch.bfloat16)
    ]
    optimizer = SGD(weights, 100)
    for _ in range(100):
        optimizer.zero_grad()
        sum((each - 0.5).square().sum() for each in weights).backward()
        optimizer.step()
    assert all((each - 0.5).abs().max() < 0.02 for each in weights)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_no_step_reads_from_the_device(dtype):
    """Tensors on the meta device hold no numbers: reading one, or mixing them with the CPU's, raises."""
    weights = [
        nn.Parameter(torch.ones(shape, dtype=dtype, device="meta")) for shape in [(), (3, 100, 3), (3, 3)]
    ]
    optimizer = SGD(weights, 21, weight_decay=0.1)
    for each in weights:
        each.grad = torch.ones_like(each)
    for _ in range(21):
        optimizer.step()
    assert all(leaf.is_meta for leaf in tree_leaves(optimizer.state_dict()) if torch.is_tensor(leaf))


@pytest.mark.parametrize("shape", [(256, 256), (257, 257), (2, 20_000), (20_000, 2), (600, 700)])
def test_the_state_is_as_large_as_documented(shape):
    weights = nn.Parameter(torch.randn(shape))
    optimizer = SGD([weights], 10)
    weights.grad = torch.randn(shape)
    optimizer.step()
    size = sum(leaf.numel() for leaf in tree_leaves(optimizer.state[weights]) if torch.is_tensor(leaf))
    bases = sum(2 * side**2 for side in shape if side <= 256) + 80 * shape[1] * (shape[1] > 256)
    assert 0 <= size - 2 * weights.numel() - bases <= 4100


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("steps", 0),
        ("steps", 0.01),
        ("steps", True),
        ("lr", -1),
        ("lr", math.nan),
        ("weight_decay", math.inf),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        SGD([scalar()], **{name: value})
    with pytest.raises(ValueError, match=f"{name} must be"):
        SGD([{"params": scalar(), name: value}])


def test_a_module_and_complex_parameters_are_refused():
    with pytest.raises(TypeError, match=r"model\.parameters"):
        SGD(Assorted())
    weights = nn.Parameter(torch.ones(2, dtype=torch.complex64))
    weights.grad = torch.ones_like(weights)
    with pytest.raises(TypeError, match="complex"):
        SGD([weights]).step()
