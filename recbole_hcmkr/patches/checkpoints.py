"""Patches that make RecBole's trainers and `load_data_and_model` use checkpoints without pickle.

RecBole pickles its Config, which torch 2.6 and later do not load by default, since a pickle can run code.
Here a checkpoint is a safetensors file, with the other values as JSON in its header.
"""

import json
import pickle
import uuid
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import enum_type, get_local_time, get_model, init_logger, init_seed
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from recbole_hcmkr.errors import RunError
from recbole_hcmkr.patches.module_proxy import ModuleProxy, set_module_globals
from recbole_hcmkr.utils.device import choose_device
from recbole_hcmkr.utils.files import write_tensors

_MODULES_WITH_CHECKPOINTS = (
    "trainer.trainer",
    *(f"model.general_recommender.{name}" for name in ("convncf", "nais", "neumf", "ract")),
    "model.context_aware_recommender.kd_dagfm",
    "model.sequential_recommender.s3rec",
)
_HEADER_KEY = "recbole_checkpoint"
_SPARSE_FORMATS = ("csr", "csc", "coo", "lil", "dok")
_CONTAINERS = {"list": list, "tuple": tuple, "set": set}


def patch_checkpoints() -> None:
    """Replace `torch.save` and `torch.load` in RecBole's modules, and its `load_data_and_model`."""
    # Importing RecBole's sequential models enables anomaly detection, which slows all training.
    with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()):
        for name in _MODULES_WITH_CHECKPOINTS:
            set_module_globals(name, torch=ModuleProxy(torch, save=save_checkpoint, load=load_checkpoint))
    # Two trainers that start in the same second would share a file.
    set_module_globals("trainer.trainer", get_local_time=lambda: f"{get_local_time()}-{uuid.uuid4().hex[:6]}")
    # Scripts import this function before they call register(), so it is changed in place.
    import_module("recbole.quick_start").load_data_and_model.__code__ = _delegate_loading.__code__


def _delegate_loading(model_file: str) -> tuple[Any, ...]:
    from recbole_hcmkr.patches.checkpoints import load_data_and_model  # this runs with RecBole's globals

    return load_data_and_model(model_file)


def load_data_and_model(model_file: str | Path) -> tuple[Any, ...]:
    """Return the config, model, dataset and three loaders of `model_file`. Raise RunError if damaged."""
    checkpoint = load_checkpoint(model_file, "cpu")
    if (config := checkpoint.get("config")) is None:
        raise RunError(
            f"{model_file} has weights but no options. Build its model, and pass the file to "
            "trainer.evaluate as model_file. Open a run directory with recbole_hcmkr.load."
        )
    if not isinstance(config, Config):
        config = _restore_config(config)
    if config["device"].type != "cpu":
        checkpoint = load_checkpoint(model_file, config["device"])
    init_seed(config["seed"], config["reproducibility"])
    init_logger(config)
    dataset = create_dataset(config)
    loaders = data_preparation(config, dataset)
    init_seed(config["seed"], config["reproducibility"])
    model = get_model(config["model"])(config, loaders[0]._dataset).to(config["device"])
    model.load_state_dict(checkpoint["state_dict"])
    model.load_other_parameter(checkpoint.get("other_parameter"))
    return config, model, dataset, *loaders


def _restore_config(options: dict[str, Any]) -> Config:
    """Return a Config with the stored `options`, for a single process. It ignores `sys.argv`."""
    config = Config.__new__(Config)
    # An untrusted checkpoint must not cause a pickle to be loaded.
    options |= {"dataset_save_path": None, "dataloaders_save_path": None}
    options |= {"single_spec": True, "local_rank": 0, "device": choose_device(options)}
    config.final_config_dict = options
    config.model_class, config.yaml_loader = get_model(options["model"]), config._build_yaml_loader()
    config._init_parameters_category()
    return config


def save_checkpoint(checkpoint: dict[str, Any], path: str | Path, **unused: object) -> None:
    """Write a trainer's `checkpoint` to `path` atomically. Raise RunError if a value would need pickle."""
    options = checkpoint["config"].final_config_dict
    # The weights of a layer that a model lists here are also in its state_dict.
    other_state = checkpoint["other_parameter"] or {}
    extra_state = {name: value for name, value in other_state.items() if not isinstance(value, nn.Module)}
    tensors: dict[str, Tensor] = {}
    checkpoint = checkpoint | {"config": _stringify_objects(options), "other_parameter": extra_state}
    tree = _encode_value(checkpoint, "", tensors)
    write_tensors(Path(path), tensors, {_HEADER_KEY: json.dumps(tree)})


def load_checkpoint(path: str | Path, map_location: str | torch.device | None = None, **options: Any) -> Any:
    """Return the checkpoint at `path`, with the Config's options as a dict. Raise RunError if it is damaged.

    Tensors that were not on the CPU go to `map_location`. Other formats go to `torch.load` with `options`.
    """
    with Path(path).open("rb") as stream:
        is_safetensors = stream.read(9)[8:] == b"{"
    try:
        if not is_safetensors:
            return torch.load(path, map_location=map_location, **options)
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        if _HEADER_KEY not in header:  # release 0.1.0 saved the weights alone
            return {"state_dict": tensors}
        return _decode_value(json.loads(header[_HEADER_KEY]), tensors, torch.device(map_location or "cpu"))
    except pickle.UnpicklingError:
        raise RunError(
            f"{path} is damaged, or is a pickle, which can run code when it is loaded. If RecBole itself "
            "saved it and you trust it, set the environment variable TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1."
        ) from None
    except (SafetensorError, EOFError, KeyError, ValueError, TypeError) as error:
        raise RunError(f"{path} is damaged: {error}") from None


def _stringify_objects(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with objects such as paths and functions converted to strings."""
    result = dict(options)
    for key, value in options.items():
        try:
            _encode_value(value, key, {})
        except RunError:
            result[key] = str(value)
    return result


def _encode_value(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """Return `value` as a JSON scalar or as [kind, content], and add its arrays to `tensors` as `name`."""

    def encode_all(*values: Any) -> list[Any]:
        return [_encode_value(element, f"{name}/{index}", tensors) for index, element in enumerate(values)]

    if isinstance(value, Enum) and type(value).__module__ == enum_type.__name__:
        return ["enum", [type(value).__name__, value.name]]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor) and value.is_sparse:
        value = value.coalesce()
        return ["sparse tensor", encode_all(value.indices(), value.values(), list(value.shape))]
    if isinstance(value, Tensor):
        name += "+" * (name in tensors) * len(tensors)
        tensors[name] = value.detach().to("cpu", copy=True).contiguous()
        return ["tensor" if value.is_cpu else "device tensor", name]
    if isinstance(value, np.ndarray):
        kind = "matrix" if isinstance(value, np.matrix) else "array"
        return [kind, encode_all(torch.tensor(value) if value.dtype.kind in "biuf" else value.tolist())]
    if sp.issparse(value) and value.format in _SPARSE_FORMATS:
        rows, kind = value.tocsr(), f"{value.format}_{'array' if isinstance(value, sp.sparray) else 'matrix'}"
        return ["sparse", encode_all(kind, rows.data, rows.indices, rows.indptr, rows.shape)]
    if isinstance(value, dict):
        keys = (_encode_value(key, name, tensors) for key in value)
        elements = (_encode_value(element, f"{name}/{key}", tensors) for key, element in value.items())
        return ["dict", list(zip(keys, elements, strict=True))]
    for kind, container in _CONTAINERS.items():
        if isinstance(value, container):
            return [kind, encode_all(*value)]
    raise RunError(
        f"{name.lstrip('/')} is a {type(value).__name__}, which cannot be saved without pickle. "
        "Store it as tensors, arrays, numbers or strings, or rebuild it in the model's __init__."
    )


def _decode_value(tree: Any, tensors: dict[str, Tensor], device: torch.device) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, content = tree
    if kind in ("tensor", "device tensor"):
        return tensors[content] if kind == "tensor" else tensors[content].to(device)
    if kind == "dict":
        return dict([_decode_value(node, tensors, device) for node in pair] for pair in content)
    values = [_decode_value(node, tensors, device) for node in content]
    if kind == "enum":
        return vars(enum_type)[values[0]][values[1]]
    if kind == "sparse tensor":
        return torch.sparse_coo_tensor(*values, check_invariants=True)
    if kind in ("array", "matrix"):
        array = np.asarray(values[0].numpy() if isinstance(values[0], Tensor) else values[0])
        return np.asmatrix(array) if kind == "matrix" else array
    if kind == "sparse":
        layout, _, family = values[0].partition("_")
        matrix = {"array": sp.csr_array, "matrix": sp.csr_matrix}[family](tuple(values[1:4]), values[4])
        matrix.check_format()
        return matrix.asformat(layout)
    return _CONTAINERS[kind](values)
