"""The photos job with its batches on a GPU: alone, and feeding a ResNet-50."""

from benchmarks import image_data
from benchmarks.jobs.images import loaders, long_epoch
from benchmarks.jobs.training import ALONE, race_with_step
from benchmarks.race import race, tabulate
from benchmarks.results import Result
from benchmarks.settings import Settings, Unavailable


def run(settings: Settings) -> Result:
    import torch

    if settings.device != "cpu" and not torch.cuda.is_available():
        raise Unavailable("there is no CUDA device")
    samples, origin = image_data.photos(settings)
    # A CPU needs a second for a few images of ResNet-50.
    bs = 2 if settings.device == "cpu" else 64
    epoch = long_epoch("photos", samples, bs, settings, settings.device)
    device = "the CPU" if settings.device == "cpu" else torch.cuda.get_device_name(settings.device)
    result = Result("gpu", f"the photos job on {device}, {len(samples)} files of {origin}, batches of {bs}")
    sides = loaders(epoch, settings)
    fed = race_with_step(result, sides, epoch, "resnet50", settings)
    tabulate(result, race(result, sides, bs, settings), "images", [])
    result.notes = list(dict.fromkeys(result.notes))
    for row in result.rows:
        if {row["side"], ALONE} <= fed.keys():
            rate = fed[str(row["side"])].rate
            # Kernels run behind the host's back, so the wait shows only in the rate of the whole loop.
            row |= {"ResNet-50 images/s": rate, "waiting %": 100 * (1 - rate / fed[ALONE].rate)}
    return result
