"""Finds the anomalies in the history of a failover, a failback and a promotion.

The main cluster's logs in the end are the reference. Each stint's writes are judged by the checker of one cluster: the
first's against a log that has the stranded records back in their places, and the others' against the log as it is.
"""

from collections import defaultdict
from collections.abc import Iterable

from faults import checker
from faults.checker import Anomalies
from faults.history import Event, Fault, Phase, Poll, Replica, Stranded, Trouble, Write

MAIN, STANDBY = "main", "standby"
PHASES = ("copy", "failover", "failback", "promote", "standby's failback")
# They write to the main cluster, to the standby and to the main one again. A key tells which of them sent it.
STINTS = range(3)
KEYS_PER_STINT = 100_000_000

# By offset: the key, and whether a `read_committed` consumer is given it.
Log = dict[int, tuple[int, bool]]


def check(history: Iterable[Event]) -> Anomalies:
    events, found = list(history), Anomalies()
    _check_run(found, events)
    replicas = [event for event in events if isinstance(event, Replica)]
    final = {it.partition: it for it in replicas if it.node.startswith(MAIN)}
    _check_sides(found, replicas, final)
    logs = _logs_of_stints(found, final, [event for event in events if isinstance(event, Stranded)])
    for stint in STINTS:
        _check_writes(found, events, stint, {name: logs[stint, name] for name in final})
    _check_polls(found, events, final, logs)
    return found


def _stint(key: int) -> int:
    return key // KEYS_PER_STINT


def _log(replica: Replica) -> Log:
    return {offset: (key, is_visible) for offset, key, _, is_visible in replica.records}


def _take(found: Anomalies, other: Anomalies, kind: str, as_kind: str) -> None:
    examples = found.examples.get(as_kind, []) + other.examples[kind]
    found.examples[as_kind] = examples[: checker.EXAMPLES_MAX]
    found.counts[as_kind] += other.counts[kind]


def _check_sides(found: Anomalies, replicas: list[Replica], final: dict[str, Replica]) -> None:
    """Within a cluster the leader epochs must be the same too."""
    for cluster in (MAIN, STANDBY):
        own = [it for it in replicas if it.node.startswith(cluster)]
        if "replicas-differ" in (within := checker.check(own)).counts:
            _take(found, within, "replicas-differ", "replicas-differ")
    copies = {it.partition: it for it in replicas if it.node.startswith(STANDBY)}
    for name, source in final.items():
        if (copy := copies.get(name)) is None:
            found.add("not-healed", f"no replica of {name} could be read on the standby")
        elif differing := _log(source).items() ^ _log(copy).items():
            offset = min(differing)[0]
            both = f"{_log(source).get(offset)} and {_log(copy).get(offset)}"
            found.add("sides-differ", f"{name}: the key and visibility at {offset} are {both}")
        elif source.end_offset != copy.end_offset:
            found.add("sides-differ", f"{name} ends at {source.end_offset} and {copy.end_offset}")


def _logs_of_stints(found: Anomalies, final: dict[str, Replica], kept: list[Stranded]) -> dict[tuple[int, str], Log]:
    logs: dict[tuple[int, str], Log] = defaultdict(dict)
    for name, replica in final.items():
        for offset, (key, is_visible) in _log(replica).items():
            # One that nobody sent must be in some log, to be found.
            logs[_stint(key) if _stint(key) in STINTS else 0, name][offset] = key, is_visible
    for stranded in kept:
        log, last = logs[0, stranded.partition], -1
        for offset, key in stranded.records:
            record = f"{stranded.cluster} has stranded key {key} from {stranded.partition}@{offset}"
            if stranded.cluster != MAIN:
                found.add("lost-by-promotion", record)
            elif offset <= last:
                found.add("wrongly-stranded", f"{record}, after the one from {last}")
            elif log.get(offset, (key, False)) != (key, False):
                found.add("wrongly-stranded", f"{record}, where the topic has key {log[offset][0]}")
            else:
                log[offset], last = (key, True), offset
    return logs


def _check_writes(found: Anomalies, events: list[Event], stint: int, logs: dict[str, Log]) -> None:
    writes = [it for it in events if isinstance(it, Write) and it.records and _stint(it.records[0][1]) == stint]
    if not any(outcome == "ok" for write in writes for _, _, outcome, _ in write.records):
        found.add("nothing-exercised", f"stint {stint} had no record acknowledged")
    replicas = [
        Replica(MAIN, name, 0, [(offset, key, 0, is_visible) for offset, (key, is_visible) in sorted(log.items())])
        for name, log in logs.items()
    ]
    within = checker.check([*writes, *replicas])
    for kind in within.counts.keys() - {"nothing-exercised"}:
        _take(found, within, kind, "lost-by-promotion" if (kind, stint) == ("lost-write", 1) else kind)


def _check_polls(
    found: Anomalies, events: list[Event], final: dict[str, Replica], logs: dict[tuple[int, str], Log]
) -> None:
    writes = (event for event in events if isinstance(event, Write) and event.mode == "transactional")
    # A failback drops these if they lie past the fork.
    may_be_aborted = {key for it in writes for _, key, outcome, _ in it.records if outcome != "ok" and not _stint(key)}
    read: dict[tuple[str, str], set[tuple[int, int]]] = defaultdict(set)
    for poll in (event for event in events if isinstance(event, Poll)):
        for name, offset, key in (record for record in poll.records if record[0] in final):
            told = f"at {poll.end:.1f} s {poll.actor} read key {key} at {name}@{offset}"
            present, is_visible = logs[_stint(key), name].get(offset, (None, False))
            if present != key and (poll.read_committed or key not in may_be_aborted):
                found.add("lost-read", f"{told}, which is neither there nor stranded")
            elif poll.read_committed and not is_visible:
                found.add("aborted-write-read", f"{told}, which is aborted in the end and not stranded")
            if poll.group:
                read[poll.group, name].add((offset, key))
    for (group, name), seen in read.items():
        visible = {(offset, key) for offset, (key, is_visible) in _log(final[name]).items() if is_visible}
        last = max(seen & visible, default=(-1, -1))
        if missed := [record for record in visible - seen if record < last]:
            found.add("offset-skipped", f"group {group} read {name}@{last[0]}, but never {name}@{min(missed)[0]}")


def _check_run(found: Anomalies, events: list[Event]) -> None:
    for trouble in (event for event in events if isinstance(event, Trouble)):
        found.add(trouble.kind, f"at {trouble.time:.1f} s: {trouble.detail}")
    phases = {event.name: event for event in events if isinstance(event, Phase)}
    faults = [event for event in events if isinstance(event, Fault) and event.took_effect]
    for name in PHASES:
        phase = phases.get(name)
        broken = {it.kind.partition(" ")[0] for it in faults if phase and phase.start <= it.start < phase.end}
        if spared := sorted({MAIN, STANDBY} - broken):
            found.add("nothing-exercised", f"no fault took effect on {' or '.join(spared)} during the {name}")
    if not any(isinstance(event, Stranded) and event.records for event in events):
        found.add("nothing-exercised", "no record was stranded")
