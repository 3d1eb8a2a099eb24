"""The paper's three variants."""

from recbole_hcmkr.model.augmentations import CrossLayerViews, DropoutViews, PruningViews
from recbole_hcmkr.model.base import HCMKRBase


class HCMKR(CrossLayerViews, HCMKRBase):
    """HCMKR-C, the default."""


class HCMKRDropout(DropoutViews, HCMKRBase):
    """HCMKR-D."""


class HCMKRPruning(PruningViews, HCMKRBase):
    """HCMKR-P."""
