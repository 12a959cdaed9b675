"""anabranch-client's own tests, in crates/anabranch-client/tests, against the broker under test."""

import os
import re
import subprocess

import pytest

from harness import installs
from harness.programs import output_of
from harness.security import secured_broker

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def client_tests():
    return installs.rust_tests("client")


@pytest.fixture(scope="module")
def outside_tests():
    return installs.rust_tests("outside")


def check_that_some_ran(output):
    assert re.search(r"^test result: ok\. [1-9]\d* passed; 0 failed; 0 ignored", output, re.MULTILINE), output


@pytest.mark.one_node
def test_on_one_node(client_tests, address, nodes, start_broker):
    # These tests expect one broker, and reach it through a proxy of their own.
    address = address if nodes == 1 else start_broker().address
    check_that_some_ran(output_of([client_tests], environment={"ANABRANCH_TEST_BROKERS": address}, run_s_max=590))


@pytest.mark.one_node
def test_with_tls_sasl_and_acls(outside_tests, product, tmp_path):
    # These tests read back what they wrote from the one broker that they know.
    with secured_broker(product, tmp_path):
        command = [outside_tests, "--skip=failover::", "--test-threads=4"]
        check_that_some_ran(output_of(command, environment={"ANABRANCH_TEST_SECURED": str(tmp_path)}))


def test_while_leaders_change(outside_tests, start_cluster, cleanup):
    brokers = start_cluster(nodes=3)
    environment = os.environ | {"ANABRANCH_TEST_CLUSTER": ",".join(broker.address for broker in brokers)}
    command = [outside_tests, "failover::", "--nocapture", "--test-threads=1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    tests = cleanup.enter_context(subprocess.Popen(command, env=environment, text=True, **pipes))
    cleanup.callback(tests.kill)
    output = ""
    for line in tests.stdout:
        output += line
        if order := re.fullmatch(r"node (\d): (start|stop|kill)\n", line):
            getattr(brokers[int(order[1])], order[2])()
            print("done", file=tests.stdin, flush=True)
    check_that_some_ran(output)
