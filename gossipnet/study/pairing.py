"""Checks that an algorithm suits its graph, faults and codec, and keeps its `rowwise` claim."""

import itertools
import math
from dataclasses import replace

import numpy as np

from gossipnet.agent import (
    Algorithm,
    Condition,
    GraphFacts,
    RobustAlgorithm,
    Sample,
    ServerAlgorithm,
    Shapes,
)
from gossipnet.algorithms import METHODS, find_method
from gossipnet.asynchronous import AsyncAlgorithm
from gossipnet.errors import InputError
from gossipnet.limits import MAX_ROUNDS
from gossipnet.network.codecs import Codec, PowerSGD
from gossipnet.plugins import blame
from gossipnet.problems import build_learner
from gossipnet.problems.base import Problem
from gossipnet.problems.proximal import regularizer_of
from gossipnet.runtime.forgery import aggregator_of
from gossipnet.runtime.spec import Job, Setting, Span
from gossipnet.runtime.vector import VectorEngine

_TRIAL_ROUNDS = 3
_MOST_ROUNDS_UNHEARD = 100


def needs_everyone(setting: Setting) -> str:
    if setting.faults.conditions() or setting.faults.absences:
        return "needs every agent and link in every round, which [faults] denies"
    return "adds up along a ring, in which no attack but label-flip is modelled"


def unmet(method: Algorithm, setting: Setting, codec: Codec | None) -> list[str]:
    """Why the method's results could not be trusted here; empty if they can."""
    is_asynchronous = isinstance(method, AsyncAlgorithm)
    faults = replace(setting.faults, deadline=None) if is_asynchronous else setting.faults
    topology, demands = setting.topology, faults.conditions()
    balanced = topology.doubly_stochastic and not demands and not setting.faults.absences
    if topology.directed and not (balanced and method.balanced_digraphs):
        demands[Condition.DIRECTED] = "the graph is directed"
    if topology.changing:
        demands[Condition.CHANGING] = "the graph changes from round to round"
    if topology.smallest_eigenvalue < 0:
        demands[Condition.INDEFINITE] = (
            f"W has an eigenvalue as low as {topology.smallest_eigenvalue:.2g}, "
            'which weights = "lazy-metropolis" avoids'
        )
    if codec is not None:
        demands[codec.condition] = f"its codec is {type(codec).__name__}"
    tolerated = method.tolerated()
    reasons = [
        f"does not tolerate {condition} ({cause})"
        for condition, cause in demands.items()
        if condition not in tolerated
    ]
    if is_asynchronous and topology.changing and not method.has_server():
        reasons.append("is asynchronous, and so needs a graph that is the same in every round")
    if regularizer_of(setting.problem["settings"]) and not method.proximal:
        reasons.append("has no proximal step, and would ignore problem.l1, constraint or prox")
    elif regularizer_of(setting.problem["settings"]) and method.local_optimizer():
        reasons.append(
            "has an optimizer, whose steps a proximal step of the same size does not suit"
        )
    start = setting.problem.get("start", ())
    if method.needs_common_start and (isinstance(start, dict) or np.ndim(start) == 2):
        reasons.append("needs all agents to start from the same point, unlike problem.start")
    if method.needs_tree and not topology.is_tree:
        reasons.append("needs a fixed tree, such as the graphs path, star and tree")
    if method.needs_everyone and setting.faults.spoil_allreduce:
        reasons.append(needs_everyone(setting))
    elif setting.faults.absences and method.on_turnover is None:
        reasons.append("does not say how it goes on when agents leave or join (`on_turnover`)")
    facts = topology.lam, topology.smallest_eigenvalue, topology.directed
    if not reasons:
        reasons += filter(None, [method.objection(GraphFacts(*facts, setting.faults.longest_gap))])
    return reasons


def starved_aggregator(method: Algorithm, setting: Setting, job: Job) -> str | None:
    """Names an honest agent that would discard all that it hears, round after round."""
    if (aggregator := aggregator_of(method)) is None or setting.n == 1:
        return None
    faults, needed = setting.faults, aggregator.fewest_neighbors()
    endless = faults.window[1] == MAX_ROUNDS
    lasting = replace(faults, partitions=[], pauses=[], window=[1, MAX_ROUNDS if endless else 0])
    routes = replace(setting, faults=lasting).routes(job)
    for first, following in itertools.pairwise([1, *faults.turnovers, MAX_ROUNDS]):
        most = np.where(faults.judged(first), 0, needed)
        for round in range(first, min(following, first + _MOST_ROUNDS_UNHEARD)):
            most = np.maximum(most, np.diff(routes.gossip(round).on_time.graph.starts) - 1)
            if most.min() >= needed:
                break
        else:
            # In a brief spell between two changes, that does little harm.
            if following - first >= _MOST_ROUNDS_UNHEARD:
                return (
                    f"has an aggregator that takes nothing from fewer than {needed} neighbours, "
                    f"and from round {first} agent {most.argmin()} hears at most {most.min()}"
                )
    return None


def takes_no_aggregator() -> str:
    takers = [name for name in METHODS if issubclass(find_method(name), RobustAlgorithm)]
    return (
        "it does more than mix its models, and takes no aggregator. These do: "
        f"{', '.join(takers)}, and your own subclasses of gossipnet.RobustAlgorithm"
    )


def takes_no_optimizer() -> str:
    takers = [name for name in METHODS if "optimizer" in find_method(name).model_fields]
    return (
        f"its update needs plain gradients, and takes no optimizer. These do: {', '.join(takers)}"
    )


def check_learner(job: Job, setting: Setting, problem: Problem) -> None:
    """Try a step of the optimizer, so that its own objections come before the run."""
    algorithm = job.build_algorithm()
    if algorithm.batch_size == 1 and setting.problem.get("fit", {}).get("needs_pairs"):
        raise InputError("the module's batch norm cannot train on a batch_size of 1")
    if algorithm.local_optimizer() is None:
        return
    if (setting.problem["weights"] != 1).any() and not isinstance(algorithm, ServerAlgorithm):
        raise InputError(
            'problem.weighting = "rows" scales gradients, which an optimizer can undo; '
            "only a server, as fedavg's, can weigh such agents"
        )
    learner = build_learner(setting.problem, problem, range(1), algorithm)
    assert learner is not None
    try:
        learner.descend(problem.x0[None], Sample(0, 0, np.array([2])), 1e-3, 1, None)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"optimizer: {blame(error)}") from None


def check_compute_times(setting: Setting) -> None:
    """They decide the order of an asynchronous run's events."""
    if setting.network.measured_compute:
        raise InputError('is asynchronous, and so needs compute times, not compute = "measured"')
    if not (seconds := setting.network.agents["compute"][:-1]).all():
        raise InputError(
            f"is asynchronous, so agent {seconds.argmin()} would make all updates at once; "
            "network.compute must be above 0"
        )


def check_shapes(codec: Codec | None, shapes: Shapes) -> None:
    if isinstance(codec, PowerSGD):
        width = sum(map(math.prod, shapes))
        if codec.for_tensors(shapes).size(width, np.uint8) == width:
            raise InputError(
                f"codec: powersgd of rank {codec.rank} would compress nothing. It needs a torch "
                "model with a weight matrix that such factors shrink to half"
            )


def refusal(reasons: list[str], setting: Setting, codec: Codec | None, is_base: bool) -> InputError:
    if is_base:  # It takes no other weights.
        remedy = "a number of agents without a prime factor above degree + 1"
        reasons = [reason.replace('weights = "lazy-metropolis"', remedy) for reason in reasons]
    fitting = [name for name in METHODS if not unmet(_with_defaults(name, setting), setting, codec)]
    others = (
        f"These methods would do: {', '.join(fitting)}" if fitting else "No built-in method does"
    )
    return InputError(
        f"{' and '.join(reasons)}. {others}. To study it all the same, set allow_unsupported = true"
    )


def _with_defaults(name: str, setting: Setting) -> Algorithm:
    method = find_method(name)
    given = {"step_size": 1.0} if "step_size" in method.model_fields else {}
    return method.parse(given | method.parse(given).derived(setting.n, setting.topology.lam, 1))


def check_rowwise(setting: Setting, job: Job) -> None:
    """Play a few rounds in blocks and agent by agent: a rowwise algorithm cannot tell."""
    models = []
    for block_size in (1, setting.n):
        engine = VectorEngine(block_size=block_size)
        engine.open(setting, job, None)
        engine.advance(Span(0, 0), None)
        models.append(
            engine.advance(Span(1, _TRIAL_ROUNDS, range(1, _TRIAL_ROUNDS + 1)), None).models
        )
        engine.close()
    scale = np.abs(models[0]).max(initial=0, where=np.isfinite(models[0]))
    tolerance = np.finfo(models[0].dtype).eps ** 0.7 * scale
    if not np.allclose(models[0], models[1], rtol=0, atol=tolerance, equal_nan=True):
        raise InputError(
            "says rowwise = True, but its agents get other numbers in a block than alone. "
            "Give norms and sums axis=1 and keepdims=True, or remove `rowwise`"
        )
