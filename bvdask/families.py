"""What an estimator's `study_family()` needs to share work between fits or to fit out of core."""

from bvdask.core.family import (
    BlockFamily,
    Family,
    Footprint,
    Models,
    OutOfCoreFamily,
    PartitionedFamily,
    Pass,
    Store,
    TrainSize,
    Workspace,
)

__all__ = [
    "BlockFamily",
    "Family",
    "Footprint",
    "Models",
    "OutOfCoreFamily",
    "PartitionedFamily",
    "Pass",
    "Store",
    "TrainSize",
    "Workspace",
]
