"""The load: producers and consumers of three client libraries, whose every operation goes into the history.

Each library runs in a program that only carries out orders, so that all three get the same work and are judged alike.
An order is a line `ACTOR WORD...`, and its answer `ACTOR OUTCOME WORD... [# ERROR]`. An actor has one order at a time.

    order                                    words of the answer
    producer|transactor KEY=VALUE...         none; it replaces what the actor was
    reader TOPIC:INDEX,... KEY=VALUE...      none; it starts at offset 0
    member TOPIC,... KEY=VALUE...            none
    send TOPIC:INDEX:KEY:BYTES...            each record's offset (-1 if it was not told), `failed` or `unknown`
    transact commit|abort OFFSET RECORD...   as for `send`; an OFFSET other than `-` is a TOPIC:INDEX:OFFSET that the
                                             transaction commits for the group that is named as the actor is
    poll                                     TOPIC:INDEX:OFFSET:KEY...
    commit                                   TOPIC:INDEX:OFFSET... for what was polled since the last commit
"""

import itertools
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import cast, get_args

from faults.history import NO_OFFSET, Actors, Commit, History, Mode, Outcome, Poll, Trouble, Write
from harness import installs

ANSWER_S_MAX = 150.0
RECORDS_PER_WRITE_MAX = 7
SHARE_ABORTED = 0.2
# Named after their protocols. Each has a member of each library.
GROUPS = ("classic", "consumer")
MODES: Sequence[Mode] = get_args(Mode)

Settings = Mapping[str, object]

# Timeouts are short, so that operations do end as failed or unknown while a fault lasts.
PRODUCER: Settings = {"acks": "all", "linger.ms": 0, "request.timeout.ms": 3000, "delivery.timeout.ms": 6000}
CONSUMER: Settings = {"enable.auto.commit": "false", "fetch.min.bytes": 1 << 16, "check.crcs": "true"}
CLASSIC: Settings = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000, "max.poll.interval.ms": 30_000}
JAVA_CONSUMER: Settings = {"request.timeout.ms": 5000, "default.api.timeout.ms": 8000}


@dataclass(frozen=True)
class Library:
    name: str
    command: Sequence[str]
    producer: Settings
    consumer: Settings
    # Ours takes a transaction's offsets only from a consumer of its own.
    commits_any_offset: bool = True


def libraries(fault_client: Path) -> list[Library]:
    librdkafka = {"socket.timeout.ms": 5000, "reconnect.backoff.max.ms": 1000, "log_level": 2}
    python = [sys.executable, str(installs.CLIENTS / "python/fault_client.py")]
    java = installs.java_client("FaultClient")
    # The JVM's own warnings would go among the answers.
    java[1:1] = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-Xlog:disable", "-Xlog:all=warning:stderr"]
    ours = {"max.block.ms": 6000, "default.api.timeout.ms": 8000}
    return [
        Library("anabranch", [str(fault_client)], ours, JAVA_CONSUMER, commits_any_offset=False),
        Library("librdkafka", python, librdkafka, librdkafka),
        Library("java", java, {"max.block.ms": 8000}, JAVA_CONSUMER),
    ]


@dataclass(frozen=True)
class Answer:
    start: float
    end: float
    outcome: Outcome
    words: list[str]
    error: str


class Program:
    """A library's process."""

    def __init__(self, library: Library, directory: Path, history: History) -> None:
        self.library = library
        self._history = history
        self._answers: dict[str, queue.Queue[str]] = {}
        self._lock = threading.Lock()
        with (directory / f"{library.name}.log").open("ab") as log:
            pipe = subprocess.PIPE
            # A session of its own, as a node has. It ends with its input.
            self.process = subprocess.Popen(
                library.command, stdin=pipe, stdout=pipe, stderr=log, text=True, bufsize=1, start_new_session=True
            )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            actor, _, answer = line.partition(" ")
            self._answers[actor].put(answer)
        for answers in list(self._answers.values()):
            answers.put("")

    def ask(self, actor: str, *words: str) -> Answer | None:
        """Returns None if the program has ended or the actor hangs."""
        assert self.process.stdin
        answers, start = self._answers.setdefault(actor, queue.Queue()), self._history.now()
        try:
            with self._lock:
                print(actor, *words, file=self.process.stdin)
            line = answers.get(timeout=ANSWER_S_MAX)
        except (BrokenPipeError, queue.Empty):
            return None
        if not line:
            return None
        said, _, error = line.partition("#")
        outcome, *rest = said.split()
        return Answer(start, self._history.now(), cast(Outcome, outcome), rest, error.strip())

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class Load:
    """For each library: a producer of each mode, a reader at each isolation level and a member of each group."""

    def __init__(self, history: History, partitions: Sequence[str], seed: int, rate: float, record_bytes: int) -> None:
        self._history = history
        self._partitions = partitions
        self._seed = seed
        self._rate = rate
        self._record_bytes = record_bytes
        self._keys = itertools.count(1)
        self._programs: list[Program] = []
        self._threads: list[threading.Thread] = []
        self._stopping = threading.Event()
        # The latest key that each producer has had acknowledged, and that each reader or group has in each partition.
        self._progress: dict[str, int] = {}
        # The partitions that each group commits offsets for.
        self.groups: dict[str, Sequence[str]] = dict.fromkeys(GROUPS, partitions)

    def start(
        self, bootstrap: str, libraries: Sequence[Library], directory: Path, modes: Sequence[Mode] = MODES
    ) -> None:
        producers: dict[str, Callable[[], None]] = {}
        consumers: dict[str, Callable[[], None]] = {}
        pause_s = len(libraries) * len(modes) * (1 + RECORDS_PER_WRITE_MAX) / 2 / self._rate
        for library in libraries:
            program = Program(library, directory, self._history)
            self._programs.append(program)
            base = {"bootstrap.servers": bootstrap}
            for mode in modes:
                actor = f"{library.name}-{mode}"
                producers[actor] = partial(self._produce, program, actor, mode, base, pause_s)
                self._progress[actor] = 0
                if mode == "transactional" and library.commits_any_offset:
                    self.groups[actor] = self._partitions[:1]
            roles = [("uncommitted", None, False), ("committed", None, True)]
            for role, group, read_committed in roles + [(f"in-{name}", name, name == "classic") for name in GROUPS]:
                actor = f"{library.name}-{role}"
                consumers[actor] = partial(self._consume, program, actor, group, read_committed, base)
                self._progress |= {f"{group or actor} in {partition}": 0 for partition in self._partitions}
        # A member may never be given a partition, so only its group must make progress.
        self._history.add(Actors(list(producers), [actor for actor in consumers if "-in-" not in actor]))
        self._threads = [threading.Thread(target=work, daemon=True) for work in (producers | consumers).values()]
        for thread in self._threads:
            thread.start()

    def mark(self) -> int:
        """A key below those of all records that are yet to be sent."""
        return next(self._keys)

    def behind(self, mark: int) -> list[str]:
        """The producers, readers and groups that have got no further than a mark."""
        return [name for name, key in self._progress.items() if key < mark]

    def stop(self) -> None:
        """Lets the operations in hand end."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self.close()

    def close(self) -> None:
        self._stopping.set()
        for program in self._programs:
            program.close()
        for thread in self._threads:
            thread.join()

    def _ask(self, program: Program, actor: str, *words: str) -> Answer | None:
        answer = program.ask(actor, *words)
        if answer is None and not self._stopping.is_set():
            status, now = program.process.poll(), self._history.now()
            if status is None:
                self._history.add(Trouble("not-healed", now, f"{actor} did not answer `{words[0]}`"))
            else:
                self._history.add(Trouble("crash", now, f"the program of {actor} ended with status {status}"))
        return answer

    def _produce(self, program: Program, actor: str, mode: Mode, base: Settings, pause_s: float) -> None:
        # Two records to a batch, so that a partition has several batches in flight.
        settings = {**base, **PRODUCER, **program.library.producer, "batch.size": 2 * self._record_bytes + 150}
        settings |= {"client.id": actor, "enable.idempotence": str(mode != "plain").lower()}
        if mode == "transactional":
            settings |= {"transactional.id": actor, "transaction.timeout.ms": 10_000}
        opening = ["transactor" if mode == "transactional" else "producer", *_words(settings)]
        random, is_open = Random(f"{self._seed} {actor}"), False
        while not self._stopping.wait(random.uniform(0, 2 * pause_s)):
            if not is_open:
                if (answer := self._ask(program, actor, *opening)) is None:
                    return
                if not (is_open := answer.outcome == "ok"):
                    self._history.add(Write(actor, mode, answer.start, answer.end, [], answer.error))
                    continue
            targets = random.sample(self._partitions, min(len(self._partitions), random.randint(1, 3)))
            count = random.randint(1, RECORDS_PER_WRITE_MAX)
            records = [(random.choice(targets), next(self._keys)) for _ in range(count)]
            write = self._write(program, actor, mode, records, aborts=random.random() < SHARE_ABORTED)
            if write is None:
                return
            # An error may be fatal, and a new producer is worth testing too. Most errors must be got over, though.
            if write.error and (mode == "transactional" or random.random() < 0.3):
                is_open = False

    def _write(
        self, program: Program, actor: str, mode: Mode, records: list[tuple[str, int]], *, aborts: bool
    ) -> Write | None:
        offsets = dict.fromkeys(self.groups.get(actor, []), records[0][1])
        order = ["send"]
        if mode == "transactional":
            offset = next((f"{partition}:{offset}" for partition, offset in offsets.items()), "-")
            order = ["transact", "abort" if aborts else "commit", offset]
        order += [f"{partition}:{key}:{self._record_bytes}" for partition, key in records]
        start = self._history.now()
        answered = self._ask(program, actor, *order)
        answer = answered or Answer(start, self._history.now(), "unknown", [], "no answer")
        fates = _fates(answer, len(records))
        sent = [(partition, key, *fate) for (partition, key), fate in zip(records, fates, strict=True)]
        write = Write(actor, mode, answer.start, answer.end, sent, answer.error)
        self._history.add(write)
        if offsets:
            self._history.add(Commit(actor, actor, answer.start, answer.end, answer.outcome, offsets))
        self._progress[actor] = max([self._progress[actor], *(key for _, key, outcome, _ in sent if outcome == "ok")])
        return write if answered else None

    def _consume(self, program: Program, actor: str, group: str | None, read_committed: bool, base: Settings) -> None:
        settings = {**base, **CONSUMER, **program.library.consumer, "client.id": actor}
        settings["isolation.level"] = "read_committed" if read_committed else "read_uncommitted"
        if group is None:
            opening = ["reader", ",".join(self._partitions), "auto.offset.reset=latest"]
        else:
            topics = sorted({partition.partition(":")[0] for partition in self._partitions})
            opening = ["member", ",".join(topics), "auto.offset.reset=earliest"]
            settings |= {"group.id": group, "group.protocol": group, **(CLASSIC if group == "classic" else {})}
        answer = self._ask(program, actor, *opening, *_words(settings))
        if answer and answer.outcome != "ok":
            self._history.add(Trouble("crash", answer.end, f"{actor} cannot be made: {answer.error}"))
            return
        while not self._stopping.wait(0.1) and (answer := self._ask(program, actor, "poll")):
            records = [(partition, int(offset), int(key)) for partition, offset, key in _split(answer.words, 2)]
            if records or answer.error:
                self._history.add(Poll(actor, group, read_committed, answer.end, records, answer.error))
            for partition, _, key in records:
                name = f"{group or actor} in {partition}"
                self._progress[name] = max(self._progress[name], key)
            if group and records:
                if (answer := self._ask(program, actor, "commit")) is None:
                    return
                offsets = {partition: int(offset) for partition, offset in _split(answer.words, 1)}
                self._history.add(Commit(actor, group, answer.start, answer.end, answer.outcome, offsets, answer.error))


def _words(settings: Settings) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]


def _split(words: list[str], numbers: int) -> Iterator[list[str]]:
    return (word.rsplit(":", numbers) for word in words)


def _fates(answer: Answer, count: int) -> list[tuple[Outcome, int]]:
    if answer.outcome != "ok":
        return [(answer.outcome, NO_OFFSET)] * count
    return [
        (cast(Outcome, word), NO_OFFSET) if word in get_args(Outcome) else ("ok", int(word)) for word in answer.words
    ]
