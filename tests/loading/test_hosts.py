"""Every host, on several ranks under torchrun. The checks themselves are in the scripts."""

import os

import pytest
from launching import checks_in, torchrun


@pytest.fixture(scope="module")
def torch_ranks(tmp_path_factory):
    return torchrun("ranks_torch.py", tmp_path_factory)


@pytest.fixture(scope="module")
def dataloader2_ranks(tmp_path_factory, torchdata_09):
    path = os.pathsep.join(filter(None, [str(torchdata_09), os.environ.get("PYTHONPATH")]))
    return torchrun("ranks_dataloader2.py", tmp_path_factory, PYTHONPATH=path)


@pytest.fixture(scope="module")
def trainer_ranks(tmp_path_factory):
    return torchrun("ranks_trainers.py", tmp_path_factory)


@pytest.fixture(scope="module")
def sharing_ranks(tmp_path_factory):
    return torchrun("ranks_sharing.py", tmp_path_factory, ranks=4)


@pytest.mark.parametrize("check", checks_in("ranks_sharing.py"))
def test_sharing(sharing_ranks, check):
    sharing_ranks(check)


@pytest.mark.parametrize("check", checks_in("ranks_torch.py"))
def test_torch(torch_ranks, check):
    torch_ranks(check)


@pytest.mark.parametrize("check", checks_in("ranks_dataloader2.py"))
def test_dataloader2(dataloader2_ranks, check):
    dataloader2_ranks(check)


@pytest.mark.parametrize("check", checks_in("ranks_trainers.py"))
def test_trainers(trainer_ranks, check):
    trainer_ranks(check)
