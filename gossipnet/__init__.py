"""A network emulator for decentralized optimization."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `gossipnet --help` and workers start quickly.
_HOMES = {
    "Agent": "agent",
    "Algorithm": "agent",
    "Condition": "agent",
    "RobustAlgorithm": "agent",
    "ServerAlgorithm": "agent",
    "State": "agent",
    "pushed": "agent",
    "summed": "agent",
    "AsyncAlgorithm": "asynchronous",
    "AsyncServerAlgorithm": "asynchronous",
    "exact": "asynchronous",
    "Optimizer": "optimizer",
    "InputError": "errors",
    "RunError": "errors",
    "Codec": "network.codecs",
    "Aggregator": "robust.aggregators",
    "Attack": "robust.attacks",
    "Loss": "problems.custom",
    "Prox": "problems.proximal",
    "TorchLoss": "problems.neural.table",
    "Results": "results",
    "load": "results",
    "Scenario": "study.scenario",
    "run": "study.api",
    "tune": "study.tuning",
}
__all__ = [name for name in _HOMES if name != "TorchLoss"]  # That one needs torch.


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gossipnet' has no attribute {name!r}")
    return getattr(import_module(f"gossipnet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
