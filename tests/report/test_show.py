import numpy as np

from blocks import ArrayBlock, CategoryBlock, CropPad, DataBlock, ImageBlock, Normalize, RandomCrop
from tests.making import loaders, noise, twice


def test_the_grid_shows_the_pixels_under_their_labels():
    images = [noise(8, 8, seed) for seed in range(5)]
    figure = loaders(images, CropPad(8), Normalize()).show_batch(max_n=4, show=False)
    assert [axes.get_title() for axes in figure.axes] == ["0", "1", "2", "0"]
    assert all(
        (axes.images[0].get_array() == image).all() for axes, image in zip(figure.axes, images, strict=False)
    )


def test_unique_shows_one_item_under_different_draws():
    figure = loaders([noise(30, 30), noise(30, 30) * 0], RandomCrop(8)).show_batch(
        max_n=4, unique=True, show=False
    )
    assert len({axes.images[0].get_array().tobytes() for axes in figure.axes}) == 4


def test_labels_stay_text_in_a_picture(tmp_path):
    items = [(np.zeros((4, 4), np.uint8), r"$\nonsense$")] * 2
    figure = (
        DataBlock((ImageBlock(4), CategoryBlock), splitter=twice).dataloaders(items).show_batch(show=False)
    )
    figure.savefig(tmp_path / "batch.png")
    assert figure.axes[0].get_title() == r"$\nonsense$"


def test_labels_stay_text_in_a_terminal_and_in_a_page(capsys):
    dls = DataBlock((ArrayBlock, CategoryBlock), splitter=twice).dataloaders([([1.5, 2], "<b>\x1b[2J")] * 2)
    assert dls.show_batch() is None
    assert capsys.readouterr().out.splitlines() == ["array   category", r"1.5; 2  <b>\x1b[2J"]
    assert "&lt;b&gt;" in dls.show_batch(show=False)._repr_html_()
