"""sarama: runs the tests of clients/go."""

import re

import pytest

from harness import installs
from harness.programs import output_of

pytestmark = pytest.mark.slow

SOURCE = installs.CLIENTS / "go/sarama_test.go"


@pytest.fixture(scope="module")
def tests():
    return installs.go_tests("sarama", ".")


# sarama chooses its request versions by the release that it is told to expect.
@pytest.mark.parametrize("release", ["2.1.0", "newest"])
@pytest.mark.parametrize("name", re.findall(r"(?m)^func (Test\w+)", SOURCE.read_text()))
def test_sarama(tests, address, name, release):
    output = output_of([tests, "-test.v", f"-test.run=^{name}$"], environment={"BROKER": address, "RELEASE": release})
    assert f"--- PASS: {name} " in output
