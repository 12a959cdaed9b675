"""Short runs of the fault harness. docs/fault-testing.md says how to make a long one."""

import os
import shutil

import pytest

from faults import scenario
from faults.checker import check
from faults.figures import figures
from faults.history import PermittedLoss
from faults.scenario import Plan

pytestmark = [pytest.mark.anabranch_only, pytest.mark.timeout(600)]

SEED = int(os.environ.get("COMPAT_SEED", "1"))


def test_a_run_finds_no_anomaly(product):
    # Large records, so that files fill up in so short a time.
    plan = Plan(product.binary, SEED, seconds=45, record_bytes=4000)
    directory = scenario.new_directory(plan)
    history = scenario.run(plan, directory)
    print(figures(history))
    anomalies = check(history)
    assert not anomalies.counts, f"{anomalies}\nThe history, the logs and the data are in {directory}"
    shutil.rmtree(directory)


def test_a_blackout_loses_cached_writes_and_the_checker_sees_it_unless_that_is_permitted(product, tmp_path):
    never_synced = {"write.caching.sync.interval.ms": "600000"}
    # A transaction syncs its lane, and with it the cached writes before it, which might leave none to lose.
    modes = ["plain", "idempotent"]
    plan = Plan(product.binary, SEED, seconds=0, kinds=["blackout"], modes=modes, settings=never_synced)
    history = scenario.run(plan, tmp_path)
    assert not check(history).counts, check(history)

    as_if_synced = check([event for event in history if not isinstance(event, PermittedLoss)])
    assert "lost-write" in as_if_synced.counts
    assert all("to cached:" in example for example in as_if_synced.examples["lost-write"])
