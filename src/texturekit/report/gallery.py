"""The pictures of a report, and the lists that name what there is no room to show."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from texturekit._core.parallel import ordered_map
from texturekit.report.figures import image_url
from texturekit.report.names import distinct_names

if TYPE_CHECKING:
    from texturekit.dataset.samples import Samples

PICTURE_SIDE = 512  # pixels: the thumbnail and the enlarged view are one picture
MOST_PICTURES = 120  # of mistakes. Each costs the time to read its image again
_PICTURE_BYTES = 8e6  # of mistakes, so that a page can be sent by e-mail


class Card(NamedTuple):
    """One entry of a gallery. `image` is a data URL, or None where there is no picture."""

    image: str | None
    path: str
    heading: str = ""
    lines: Sequence[str] = ()


def picture(samples: "Samples", row: int) -> str | None:
    """Return a data URL of a row's whole image, region or tile, or None if it has no pixels."""
    items_of_image = samples.item[samples.source == samples.source[row]]
    is_whole_image = not samples.region and bool((items_of_image == samples.item[row]).all())
    image = samples.image(row, whole=is_whole_image)
    return None if image is None else image_url(image, PICTURE_SIDE)


def cards_that_fit(make: Callable[[int], Card], items: Sequence[int]) -> list[Card]:
    """Return the cards of the first items, as many as a page has room for."""
    cards = []
    size = 0
    for card in ordered_map(make, items):
        size += len(card.image or "")
        if size > _PICTURE_BYTES:
            break
        cards.append(card)
    return cards


def captions_of(cards: Iterable[Card]) -> dict[str, str]:
    """Return a caption for each path, which tells it from those of the other cards."""
    paths = [card.path for card in cards]
    return dict(zip(paths, distinct_names(paths), strict=True))
