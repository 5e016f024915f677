import sys

import pytest

from blocks import ArrayDataLoaders, BlocksError


@pytest.mark.parametrize("name", ["loss_func", "after_batch"])
def test_what_needs_fastai_names_the_install_command(name, monkeypatch):
    dls = ArrayDataLoaders.from_arrays([[0.0], [1.0]], ["a", "b"], valid_pct=0)
    monkeypatch.setitem(sys.modules, "fastai", None)
    with pytest.raises(BlocksError, match=r'needs fastai.*pip install "\.\[fastai\]"'):
        getattr(dls, name)
