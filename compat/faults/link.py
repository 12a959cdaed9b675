"""A shadow link between two clusters as an operator drives it, and the network that it runs over."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPException
from itertools import cycle, permutations
from pathlib import Path
from typing import Any

from faults.clients import GROUPS
from faults.cluster import Cluster, split
from faults.kinds import DELAYS_S, Act, Kind, Layer
from faults.network import CUT, Network
from harness.brokers import HOST

# A link's routes wait for up to twice ten seconds.
ANSWER_S_MAX = 25.0
LINKS = "/v1/shadow-links"


class Line(Cluster):
    """What lies between two clusters. As a cluster of no machines, it can have a schedule of faults of its own."""

    def __init__(self, binary: Path, directory: Path, network: Network, one: Cluster, other: Cluster) -> None:
        super().__init__("line", binary, directory, {}, network, one.history)
        self._directions = [(one.name, other.name), (other.name, one.name)]
        for callers, callees in permutations([one, other]):
            for port in (machine.broker.ports["PLAINTEXT"] for machine in callees.machines):
                via = network.proxy(callers.name, callees.name, port)
                for machine in callers.machines:
                    machine.route(port, via)

    def delay(self, seconds: float) -> None:
        self.network.impair(dict.fromkeys(self._directions, seconds))

    def cut(self) -> None:
        self.delay(CUT)


@contextmanager
def _impair(delays_s: tuple[float, ...], act: Act) -> Iterator[None]:
    assert isinstance(act.cluster, Line)
    act.cluster.delay(delay_s := act.random.choice(delays_s))
    act.detail = "" if delay_s == CUT else f"by {delay_s} s"
    yield
    act.took_effect = act.cluster.network.heal(reset=delay_s == CUT and act.random.random() < 0.5) > 0


LINE_KINDS = {
    name: Kind(name, Layer.NETWORK, False, partial(_impair, delays_s))
    for name, delays_s in [("cut", (CUT,)), ("delay", DELAYS_S)]
}


class Link:
    """Each order is repeated, to one node after another, until it is carried out."""

    def __init__(self, line: Line, source: Cluster, shadow: Cluster) -> None:
        self._name = f"from-{source.name}"
        # It waits without looking at the nodes' processes, which other threads are ending and starting.
        self._wait = line.wait
        self._machines = cycle(shadow.machines)
        self._topics = {split(partition)[0] for partition in source.partitions or shadow.partitions}
        file = {
            "name": self._name,
            "client_options": {"bootstrap_servers": source.bootstrap.split(",")},
            "topic_metadata_sync_options": {
                "interval": "1s",
                "auto_create_shadow_topic_filters": [{"name": "*"}],
                "synced_shadow_topic_properties": ["write.caching"],
            },
            "consumer_offset_sync_options": {"interval": "1s", "group_filters": [{"name": name} for name in GROUPS]},
        }
        self._file = {"config": json.dumps(file)}

    def _ask(self, path: str, body: Mapping[str, object] | None = None) -> Any:
        """Any failure is an OSError."""
        machine = next(self._machines)
        with closing(HTTPConnection(HOST, machine.broker.admin_port, timeout=ANSWER_S_MAX)) as connection:
            try:
                method, text = ("POST", json.dumps(body)) if body else ("GET", None)
                connection.request(method, path, text, {"Content-Type": "application/json"})
                response = connection.getresponse()
                answer = response.read().decode()
            except HTTPException as error:
                raise OSError(f"{path} on {machine.name}: {error!r}") from None
        if response.status >= 300:
            raise OSError(f"{path} on {machine.name}: {response.status} {answer}")
        return json.loads(answer)

    def create(self) -> None:
        def refusal() -> None:
            if not self._ask(LINKS)["links"]:
                self._ask(LINKS, self._file)

        self._wait(f"the link {self._name} is created", refusal)

    def hand_over(self, verb: str) -> None:
        """By `failover` or `promote`."""
        self._carry_out(verb, {"all": True}, "PROMOTED" if verb == "promote" else "FAILED_OVER")

    def fail_back(self) -> None:
        self._carry_out("failback", self._file, "ACTIVE")

    def _carry_out(self, verb: str, body: Mapping[str, object], state: str) -> None:
        def lacking() -> str | None:
            answer = self._ask(f"{LINKS}/{self._name}/{verb}", body)
            topics = {topic["name"]: (topic["state"], topic["reason"]) for topic in answer["topics"]}
            is_done = answer["finished"] and {name for name, it in topics.items() if it[0] == state} == self._topics
            return None if is_done else f"{topics} {answer['notes']}"

        self._wait(f"`{verb}` of {self._name} is done", lacking)

    def partitions(self) -> dict[str, Any]:
        """The status of each, with its topic's `reason`."""
        return {
            f"{topic['name']}:{each['partition']}": each | {"reason": topic["reason"]}
            for topic in self._ask(f"{LINKS}/{self._name}/status")["topics"]
            for each in topic["partitions"]
        }

    def await_ends(self, ends: Mapping[str, int]) -> None:
        def lacking() -> str | None:
            behind = (f"{name} is {it}" for name, it in self.partitions().items() if it["log_end_offset"] != ends[name])
            return next(behind, None)

        self._wait(f"{self._name} has copied all", lacking)
