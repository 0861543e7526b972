"""The built-in methods, one to a file. A method is imported when it is asked for."""

from gossipnet import plugins
from gossipnet.agent import Algorithm

_CLASSES = {
    "gossip": "Gossip",
    "dsgd": "DSGD",
    "qg-dsgdm": "QGDSGDm",
    "dsgt": "DSGT",
    "dsmt": "DSMT",
    "extra": "EXTRA",
    "pg-extra": "PGEXTRA",
    "exact-diffusion": "ExactDiffusion",
    "nids": "NIDS",
    "lmt": "LMT",
    "local-dsgd": "LocalDSGD",
    "pd-sgdm": "PDSGDM",
    "k-gt": "KGT",
    "led": "LED",
    "lsgt": "LSGT",
    "flexgt": "FlexGT",
    "proxskip": "ProxSkip",
    "admm": "ADMM",
    "d-nss": "DNSS",
    "detag": "DeTAG",
    "mg-dsgd": "MGDSGD",
    "gt-sa": "GTSA",
    "d-nss-vr": "DNSSVR",
    "gt-sr-o": "GTSRO",
    "gt-hsgd": "GTHSGD",
    "d-get": "DGET",
    "d-spider-sfo": "DSpiderSFO",
    "choco-sgd": "ChocoSGD",
    "beer": "BEER",
    "sgp": "SGP",
    "push-diging": "PushDIGing",
    "push-pull": "PushPull",
    "relaysum": "RelaySum",
    "allreduce-sgd": "AllReduceSGD",
    "diloco": "DiLoCo",
    "noloco": "NoLoCo",
    "dadam": "DAdam",
    "centralized-sgd": "CentralizedSGD",
    "fedavg": "FedAvg",
    "scaffold": "SCAFFOLD",
    "ad-psgd": "ADPSGD",
    "async-push-sum": "AsyncPushSum",
    "r-fast": "RFAST",
    "gossip-learning": "GossipLearning",
    "fedbuff": "FedBuff",
}

METHODS: dict[str, str] = {
    name: f"{__name__}.{name.replace('-', '_')}:{title}" for name, title in _CLASSES.items()
}
"""Each method's name in a scenario, and its "module:Class"."""

_NOT_CAPITALS = {
    "gossip": "Gossip",
    "qg-dsgdm": "QG-DSGDm",
    "exact-diffusion": "Exact Diffusion",
    "local-dsgd": "Local DSGD",
    "flexgt": "FlexGT",
    "proxskip": "ProxSkip",
    "detag": "DeTAG",
    "push-diging": "Push-DIGing",
    "push-pull": "Push-Pull",
    "relaysum": "RelaySum",
    "allreduce-sgd": "All-reduce SGD",
    "diloco": "DiLoCo",
    "noloco": "NoLoCo",
    "dadam": "DAdam",
    "centralized-sgd": "Centralized SGD",
    "fedavg": "FedAvg",
    "async-push-sum": "Asynchronous push-sum",
    "gossip-learning": "Gossip learning",
    "fedbuff": "FedBuff",
}
PAPER_NAMES = {name: _NOT_CAPITALS.get(name, name.upper()) for name in METHODS}


def find_method(name: str) -> type[Algorithm]:
    """The class of a method, by its name."""
    return plugins.resolve(name, "algorithm", METHODS)
