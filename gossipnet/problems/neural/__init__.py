"""Any torch module as a problem, and torch's optimizers for any problem.

x is the module's trainable parameters, flattened. `fitting` finds out once how the module takes the
data, and puts that in the spec. `fitted` is built from the spec in every process. Each agent then
has a `replica` of the module and a `solver`, which its block's `learner` steps.
"""

from gossipnet.errors import InputError

try:
    import torch  # noqa: F401
except ModuleNotFoundError:
    raise InputError(
        "torch models and optimizers need gossipnet[torch]: in a clone, pip install '.[torch]'. "
        'Without it, a method can take plain steps: optimizer = "none"'
    ) from None
