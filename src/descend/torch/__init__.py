"""Optimisers for PyTorch models: SGD that needs no learning rate, and SVRG."""

from descend.data.extras import require_extra

require_extra("torch", "descend.torch")

from descend.torch.sgd import SGD  # noqa: E402
from descend.torch.svrg import SVRG  # noqa: E402

__all__ = ["SGD", "SVRG"]
