"""Rounds of flows in SimGrid's CM02, as benchmarks/simgrid.py describes them."""

import itertools
import json
import sys
import time

import simgrid

with open(sys.argv[1]) as plan:
    links, flows, rounds, equal_weights = json.load(plan)
settings = ["network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"]
engine = simgrid.Engine(["", "--log=root.thres:error", *(f"--cfg={s}" for s in settings)])
zone = simgrid.NetZone.create_full_zone("zone")
hosts = {agent: zone.create_host(str(agent), 1.0).seal() for agent in {flow[0] for flow in flows}}
wires = {
    (a, b): zone.create_link(f"{a}-{b}", [rate]).set_latency(0.0 if equal_weights else delay).seal()
    for a, b, rate, delay in links
}
for source, target, _, nodes in flows:
    route = [simgrid.LinkInRoute(wires[hop]) for hop in itertools.pairwise(nodes)]
    zone.add_route(hosts[source].netpoint, hosts[target].netpoint, None, None, route, False)
zone.seal()
arrivals = [0.0] * len(flows)


def play():
    for _ in range(rounds):
        started = [simgrid.Comm.sendto_async(hosts[a], hosts[b], int(n)) for a, b, n, _ in flows]
        if rounds > 1:
            simgrid.Comm.wait_all(started)
            continue
        places = list(range(len(flows)))
        while started:
            done = simgrid.Comm.wait_any(started)
            started.pop(done)
            arrivals[places.pop(done)] = simgrid.Engine.clock


simgrid.Actor.create("rounds", hosts[0], play)
began = time.process_time()
engine.run()
cpu = time.process_time() - began
print(json.dumps({"arrivals": arrivals, "end": simgrid.Engine.clock, "cpu": cpu}))
