"""Which patches apply without `register()`."""

from tests.helpers import run_python

SCRIPT = """
import sys
import recbole_hcmkr

assert not sys.modules.keys() & ["torch", "recbole"]

import numpy, scipy.sparse, torch
import recbole.config, recbole.data.dataloader, recbole.trainer, recbole.utils

def get_members():
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "recbole"]
    classes = [
        value for module in modules for value in vars(module).values()
        if isinstance(value, type) and value.__module__.startswith("recbole.")
    ]
    return {
        (owner, name): value for owner in (*modules, *classes, numpy, scipy.sparse.dok_matrix)
        for name, value in vars(owner).items() if not name.startswith("__")
    }

def train_and_list_patches(**options):
    before = get_members()
    recbole_hcmkr.train(dataset="tiny", data_path=DATA_PATH, epochs=1, **options)
    owners = {owner for owner, _ in before}
    return {
        f"{owner.__name__}.{name}" for (owner, name), value in get_members().items()
        if owner in owners and before.get((owner, name)) is not value
        and f"{owner.__name__}.{name}" not in sys.modules  # a newly imported submodule
    }

assert (patches := train_and_list_patches()) == {"numpy.float", "dok_matrix._update"}, patches
assert not sys.modules.keys() & ["ray", "torch._dynamo"]
patches = train_and_list_patches(model="Pop", protocol="recbole")
assert patches == {"recbole.data.dataset.dataset.pd"}, patches

recbole_hcmkr.register()
recbole.utils.get_model("KGCN")
assert not torch.is_anomaly_enabled()
"""


def test_a_run_applies_only_the_required_patches_and_register_leaves_anomaly_detection_off(tiny, tmp_path):
    run_python(f"DATA_PATH = {str(tiny.parent)!r}\n{SCRIPT}", tmp_path)
