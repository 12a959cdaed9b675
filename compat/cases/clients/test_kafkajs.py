"""kafkajs: runs the tests of clients/node."""

import re

import pytest

from harness import installs
from harness.programs import output_of

SOURCE = installs.CLIENTS / "node/kafkajs.test.js"


@pytest.fixture(scope="module")
def modules():
    return installs.node_modules("node", "--omit=dev")


@pytest.mark.parametrize("name", re.findall(r'(?m)^test\("(.*?)"', SOURCE.read_text()))
def test_kafkajs(modules, address, name):
    command = [installs.toolchain("node"), "--test-reporter=tap", f"--test-name-pattern=^{name}$", SOURCE]
    assert "# pass 1\n" in output_of(command, environment={"BROKER": address, "NODE_PATH": str(modules)})
