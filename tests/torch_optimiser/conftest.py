import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """Two test workers with a thread for each core spin against each other, and take many times as long."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
