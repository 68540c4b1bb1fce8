"""IBSI's six ways to pool the matrices of a volume's slices and directions."""

from typing import NamedTuple


class Aggregate(NamedTuple):
    """Matrices that are not added up each give their own values, and those are averaged."""

    dimensions: str  # as IBSI's tags spell it
    merged: bool  # whether the directions' matrices are added up

    @property
    def in_plane(self) -> bool:
        """Whether a voxel's neighbours are only those in its own slice."""
        return self.dimensions != "3D"

    @property
    def by_slice(self) -> bool:
        """Whether each slice has matrices of its own."""
        return self.dimensions == "2D"


AGGREGATES = {
    "2d-averaged": Aggregate("2D", merged=False),
    "2d-slice-merged": Aggregate("2D", merged=True),
    "2.5d-direction-merged": Aggregate("2_5D", merged=False),
    "2.5d-merged": Aggregate("2_5D", merged=True),
    "3d-averaged": Aggregate("3D", merged=False),
    "3d-merged": Aggregate("3D", merged=True),
}
