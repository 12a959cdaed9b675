"""What ACLs and roles cost: a broker that has thousands of them, beside one that checks nothing."""

import http.client
import json
import subprocess
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from harness import installs
from harness.brokers import HOST, START_S_MAX, Product
from harness.installs import SetupError
from suite import brokers
from suite.results import Results
from suite.servers import Server, Topic, serve

ROLES = 5000  # Each has two ACLs.
MEMBERS = 5
# The load, which does not log in, is a member of one role in this many.
LOAD_ROLE_STEP = 100
WORKLOADS = ["bulk", "small", "describe"]
CONTENDERS = ["guarded", "open"]
# No ACL covers the cluster, so the load may create ACLs and read roles. It is no superuser.
GUARDED_SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


def _add_role(server: Server, number: int) -> None:
    users = [f"user-{number + each}" for each in range(MEMBERS)]
    if number % LOAD_ROLE_STEP == 0:
        users[0] = "ANONYMOUS"
    body = json.dumps({"add": [{"name": user, "principal_type": "User"} for user in users]})
    with closing(http.client.HTTPConnection(HOST, server.broker.admin_port, timeout=START_S_MAX)) as connection:
        connection.request("POST", f"/v1/security/roles/role-{number}/members?create=true", body)
        response = connection.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise SetupError(f"cannot create a role: {response.read()!r}")


class Comparison(brokers.Comparison):
    def run_on(self, product: Product, contenders: Sequence[str], workloads: Sequence[str]) -> Results:
        results = Results(contenders)
        with (
            serve(product, self.directory, GUARDED_SETTINGS | dict(self.settings)) as guarded,
            serve(product, self.directory, self.settings) as unguarded,
        ):
            servers = {"guarded": replace(guarded, name="guarded"), "open": replace(unguarded, name="open")}
            prefix = Topic(guarded, self.frames, brokers.TOPIC_PREFIX, 1)
            self._guard(prefix)
            for name in workloads:
                if name in brokers.LOADS:
                    self._rounds(name, [servers[each] for each in contenders], results)
                    continue
                for _ in range(self.rounds):
                    results.add(name, "guarded", json.loads(installs.run(*prefix.command("roles", str(ROLES)))))
        return results

    def _guard(self, prefix: Topic) -> None:
        for number in range(ROLES):
            _add_role(prefix.server, number)
        installs.run(*prefix.command("grant", str(ROLES)))
        attempt = subprocess.run(replace(prefix, name="own-1.").command("count"), capture_output=True, text=True)
        if "TOPIC_AUTHORIZATION_FAILED" not in attempt.stderr:
            raise SetupError(f"the ACLs do not bind the load: {attempt.stderr}")
