"""A link to an Apache Kafka that demands TLS, a login and rights, as a user with only those that the manual lists."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from harness.acls import EVERYTHING, acl, described, replace_all
from harness.brokers import HOST, Kafka
from harness.groups import Group
from harness.programs import run_program
from harness.security import PASSWORD, USER, secured_broker
from harness.waiting import WAIT_S_MAX, eventually

pytestmark = [pytest.mark.anabranch_only, pytest.mark.slow]

LINK_RIGHTS = [
    acl(f"allow User:{USER} read topic pay.+"),
    acl(f"allow User:{USER} describe_configs topic pay.+"),
    acl(f"allow User:{USER} describe group billing"),
    acl(f"allow User:{USER} read group billing"),
    acl(f"allow User:{USER} describe cluster kafka-cluster"),
]
KEPT, REVOKED = acl("deny User:carol write topic pay.in 10.0.0.1"), acl("allow User:carol all topic pay.+")
UNSELECTED = acl("allow User:bob read topic pay.in")
RECORDS, COMMITTED = 5, 3
ENFORCING = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}


def link_file(old, ca_path):
    everything = [{"name": "*"}]
    login = {"username": USER, "password": PASSWORD, "scram_mechanism": "SCRAM_SHA_512"}
    carols = {"resource_filter": {"resource_type": "TOPIC"}, "access_filter": {"principal": "User:carol"}}
    return {
        "name": "dr",
        "client_options": {
            "bootstrap_servers": [f"{HOST}:{old.ports['SASLTLS']}"],
            "tls_settings": {"enabled": True, "tls_file_settings": {"ca_path": str(ca_path)}},
            "authentication_configuration": {"scram_configuration": login},
        },
        "topic_metadata_sync_options": {"auto_create_shadow_topic_filters": everything},
        "consumer_offset_sync_options": {"group_filters": everything},
        "security_sync_options": {"interval": "200ms", "acl_filters": [carols]},
        "role_sync_options": {"role_name_filters": everything},
    }


def billing(broker):
    return closing(Consumer({"bootstrap.servers": broker.address, "group.id": "billing"}))


@pytest.mark.timeout(600)
def test_records_offsets_and_acls_come_from_a_secured_kafka(product, start_broker, connect, cleanup, tmp_path):
    old = cleanup.enter_context(secured_broker(Kafka(), tmp_path))
    new = start_broker(ENFORCING)
    there, here = connect(old), connect(new)

    def report(line, broker=new):
        where = ["--brokers", broker.address, "--admin", f"{HOST}:{new.admin_port}", "--no-confirm", "-f", "json"]
        alone = {"XDG_CONFIG_HOME": str(tmp_path), "ANABRANCH_PROFILE": "", "ANABRANCH_SASL_PASSWORD": ""}
        done = run_program([product.binary, *line.split(), *where], environment=alone)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def tasks():
        return {task["name"]: task for task in report("shadow status dr")["tasks"]}

    def has_acls(*wanted):
        found = described(here)
        return len(found) == len(wanted) and all(one in found for one in wanted)

    report("topic create pay.in hidden -p 1", old)
    producer = Producer({"bootstrap.servers": old.address})
    for number in range(RECORDS):
        producer.produce("pay.in", str(number))
    assert producer.flush(WAIT_S_MAX) == 0
    Group(there, "billing")  # Waits for its coordinator, which a new Kafka has yet to load.
    with billing(old) as consumer:
        consumer.commit(offsets=[TopicPartition("pay.in", 0, COMMITTED)], asynchronous=False)
    replace_all(there, [*LINK_RIGHTS, KEPT, REVOKED, UNSELECTED])

    (tmp_path / "link.yaml").write_text(json.dumps(link_file(old, tmp_path / "ca.crt")))
    created = report(f"shadow create --config-file {tmp_path}/link.yaml")
    assert ([topic["name"] for topic in created["topics"]], created["groups"]) == (["pay.in"], ["billing"])
    assert ["role" in problem.lower() for problem in created["problems"]] == [True], created["problems"]
    eventually("the selected ACLs are here", lambda: has_acls(KEPT, REVOKED))
    eventually("roles are unavailable", lambda: tasks()["roles"]["state"] == "LINK_UNAVAILABLE")
    assert "DescribeRedpandaRoles" in tasks()["roles"]["reason"]
    eventually("the user is named", lambda: tasks()["acls"]["notes"] == ["User:carol has no login here"])
    eventually("the copy has caught up", lambda: report("shadow status dr")["lag_records"] == 0)
    assert [name for name, task in tasks().items() if task["state"] != "ACTIVE"] == ["roles"]

    revocation = {"resource_name_filter": "pay.", "principal_filter": "User:carol"}
    there.call("DeleteAcls", filters=[EVERYTHING | revocation])
    eventually("the revoked ACL is gone", lambda: has_acls(KEPT))

    assert [topic["state"] for topic in report("shadow promote dr --all")["topics"]] == ["PROMOTED"]
    assert [(row["result"], row["equal_records"]) for row in report("shadow verify dr")] == [("EQUAL", RECORDS)]
    with billing(new) as consumer:
        assert consumer.committed([TopicPartition("pay.in", 0)], WAIT_S_MAX)[0].offset == COMMITTED
