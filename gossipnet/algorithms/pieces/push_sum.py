"""What the methods that push shares over a directed graph cannot stand."""

from gossipnet.agent import GraphFacts

LONGEST_GAP = 6


def objection_to_gaps(graph: GraphFacts) -> str | None:
    """An agent that hears nobody gives away half of its weight a round, and divides by the rest."""
    if not graph.directed or graph.longest_gap <= LONGEST_GAP:
        return None
    return (
        f"overflows on a directed graph whose faults can silence a link for over {LONGEST_GAP} "
        "rounds, because an agent that hears nobody gives all its weight away"
    )
