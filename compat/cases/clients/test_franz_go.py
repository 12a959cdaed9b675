"""franz-go's own suite: those of its tests that talk to a broker, each in a process of its own."""

import re
from pathlib import Path

import pytest

from harness import installs, not_passing
from harness.programs import run_program

pytestmark = pytest.mark.slow

PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
TESTS = [
    *("Test848RegexBrokerResolves", "TestAddRemovePartitions", "TestClient_Produce"),
    *("TestClient_ProduceLargeMessages", "TestConsumeMaxDecompressBatchBytes", "TestConsumeRegex"),
    *("TestConsumeRegexShareSkipsInternal", "TestConsumeTopicRetrieval", "TestConsumeTopicRetrieval_Many"),
    *(
        "TestDirectPartitionPurge",
        "TestGroupETL",
        "TestGroupSimple",
        "TestHookPollStart",
        "TestIssue1034",
        "TestIssue325",
    ),
    *("TestIssue337", "TestIssue434", "TestIssue523", "TestIssue648", "TestIssue769", "TestIssue810"),
    *("TestIssue831", "TestIssue865", "TestIssueFetchLargerThanBrokerMaxReadBytes"),
    *("TestIssueProduceBrokerTooOldFailsRecords", "TestIssueProduceSyncManualPartitionNegativeDoesNotPanic"),
    *("TestPauseIssue489", "TestPauseIssueOct2023", "TestPing", "TestPooling", "TestShareGroup"),
    *("TestShareGroupAckOnClose", "TestShareGroupETL", "TestShareGroupOffsetsAdmin", "TestTxnEtl"),
    "TestUnknownGroupOffsetFetchPinned",
]
# This one would skip itself if it ran alone: it relies on an earlier test to have asked what the broker supports.
RUN_BEFORE = {"TestGroupSimple": "TestClient_ProduceLargeMessages"}


@pytest.fixture(scope="module")
def tests():
    return installs.go_tests("franz-go", PACKAGE)


def test_every_test_that_uses_a_broker_is_run(tests, product):
    directory = installs.run("go", "list", "-f", "{{.Dir}}", PACKAGE, cwd=installs.CLIENTS / "go").strip()
    source = "".join(file.read_text() for file in Path(directory).glob("*_test.go"))
    uses_broker = re.compile(r"\b(newTestClient|testClientOpts|getSeedBrokers|tmpTopic\w*|adm)\(")
    found = [match[1] for match in re.finditer(r"(?ms)^func (Test\w+)\(.*?^}", source) if uses_broker.search(match[0])]
    assert sorted(found) == TESTS
    listed = {name.split("/")[1] for name in not_passing.reasons(product.name) if name.startswith(not_passing.FRANZ_GO)}
    assert listed <= set(TESTS)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", TESTS)
def test_franz_go(tests, address, nodes, product, record_property, name):
    environment = {"KGO_SEEDS": address, "KGO_TEST_RF": str(min(nodes, 3)), "KGO_TEST_RECORDS": "50000"}
    pattern = f"^({RUN_BEFORE.get(name, name)}|{name})$"
    command = [tests, "-test.v", f"-test.run={pattern}", "-test.timeout=580s"]
    done = run_program(command, environment=environment, run_s_max=590)
    print(done.stdout[-8000:], done.stderr[-8000:])
    verdicts = {test: verdict.lower() for verdict, test in re.findall(r"--- (PASS|SKIP|FAIL): (\S+)", done.stdout)}
    # A test that panics takes its process with it, and has no verdict.
    started = {test: verdicts.get(test, "fail") for test in [name, *re.findall(rf"=== RUN +({name}/\S+)", done.stdout)]}
    leaves = {t: verdict for t, verdict in started.items() if not any(other.startswith(f"{t}/") for other in started)}
    if done.returncode != 0 and "fail" not in leaves.values():
        leaves[name] = "fail"

    for test, verdict in leaves.items():
        record_property(not_passing.FRANZ_GO + test, verdict)
    listed = {
        test for test in not_passing.reasons(product.name) if f"{test}/".startswith(f"{not_passing.FRANZ_GO}{name}/")
    }
    assert {not_passing.FRANZ_GO + test for test, verdict in leaves.items() if verdict != "pass"} == listed
