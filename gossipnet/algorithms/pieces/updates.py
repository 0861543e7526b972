"""The small updates and gradient estimates from which the methods build their steps."""

import numpy as np

from gossipnet.agent import Agent, Array, Sizes


def moved(x: Array, step_size: float, direction: Array) -> Array:
    """x - step_size * direction, without a temporary array."""
    result = direction * -step_size
    result += x
    return result


def tracked(y: Array, new: Array, old: Array) -> Array:
    """y + new - old, without a temporary array."""
    result = new - old
    result += y
    return result


def gradient_pair(agent: Agent, x: Array, x_prev: Array, sizes: Sizes) -> tuple[Array, Array]:
    """Gradients at two points on the same rows and the same noise: two evaluations a row."""
    sample = agent.sample(sizes)
    return agent.gradient(x, sample), agent.gradient(x_prev, sample)


def sarah(agent: Agent, v: Array, x: Array, x_prev: Array, sizes: Sizes) -> Array:
    """v + g(x) - g(x_prev), on one sample."""
    g, g_prev = gradient_pair(agent, x, x_prev, sizes)
    return g + (v - g_prev)


def accumulated_gradient(agent: Agent, x: Array, batches: int) -> Array:
    """The mean of several minibatch gradients, drawn as one sample."""
    is_full = agent.batch_sizes < 0
    sizes = np.where(is_full, agent.batch_sizes, batches * agent.batch_sizes)
    return agent.gradient(x, agent.sample(sizes))


def reservoir(agent: Agent, kept: Array, x: Array) -> Array:
    """A uniform draw from the iterates up to x, given one from those before. The coin is common."""
    iterates = agent.round + 1
    return x if agent.common_uniform() < 1 / iterates else kept
