"""HCMKR, and the components to build variants from."""

from recbole_hcmkr.model.augmentations import CrossLayerViews, DropoutViews, PruningViews
from recbole_hcmkr.model.base import HCMKRBase
from recbole_hcmkr.model.encoder import Encoding, Inputs, View
from recbole_hcmkr.model.hcmkr import HCMKR, HCMKRDropout, HCMKRPruning
from recbole_hcmkr.model.plus import HCMKRPlus

__all__ = [
    "HCMKR",
    "CrossLayerViews",
    "DropoutViews",
    "Encoding",
    "HCMKRBase",
    "HCMKRDropout",
    "HCMKRPlus",
    "HCMKRPruning",
    "Inputs",
    "PruningViews",
    "View",
]
