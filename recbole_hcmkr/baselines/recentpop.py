"""Pop with exponential time decay."""

from pydantic import PositiveFloat

from recbole_hcmkr.baselines.pop import Pop
from recbole_hcmkr.options.schema import Grid, Schema


class RecentPopOptions(Schema):
    half_life: Grid[PositiveFloat]
    """In validation periods. It has no effect unless the split is by period."""


class RecentPop(Pop):
    grid_options = ("half_life",)
    term_name = "trend"
