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


def find_method(name: str) -> type[Algorithm]:
    """The class of a method, by its name."""
    return plugins.resolve(name, "algorithm", METHODS)
