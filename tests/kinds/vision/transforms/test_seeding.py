import pytest
import torch

from blocks.core.draws import Seeded
from tests.making import global_generator_untouched

# A meta tensor stands for one on an accelerator: it has a device of its own, and needs no hardware.
ELSEWHERE = torch.full((4,), 0.5, device="meta")


def on_default_device(draw):
    with torch.device("meta"):
        return draw()


@pytest.mark.parametrize(
    ("draw", "device"),
    [
        (lambda: torch.bernoulli(input=ELSEWHERE), "meta"),
        (lambda: torch.normal(mean=ELSEWHERE, std=ELSEWHERE), "meta"),
        (lambda: torch.normal(0.0, ELSEWHERE), "meta"),
        (lambda: torch.multinomial(input=ELSEWHERE, num_samples=1), "meta"),
        (lambda: torch.rand_like(input=ELSEWHERE), "meta"),
        (lambda: on_default_device(lambda: torch.rand(4)), "meta"),
        (lambda: on_default_device(lambda: torch.rand(4, device="cpu")), "cpu"),
        (lambda: torch.rand(4), "cpu"),
    ],
)
def test_a_draw_gets_the_generator_of_its_own_device(draw, device):
    asked = []

    class Watched(Seeded):
        def _generator(self, device):
            asked.append(device.type)
            return torch.Generator()

    with Watched(0):
        result = draw()
    assert asked == [result.device.type] == [device]


def test_a_draw_by_keyword_follows_the_seed():
    mean = torch.zeros(5)
    with global_generator_untouched(), Seeded(7):
        drawn = torch.normal(mean=mean, std=1.0)
    assert torch.equal(drawn, torch.normal(mean, 1.0, generator=torch.Generator().manual_seed(7)))
