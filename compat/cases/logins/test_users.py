"""DescribeUserScramCredentials and AlterUserScramCredentials."""

import pytest

from harness.errors import Error
from harness.security import PASSWORD, USER, credential
from harness.wire import only, unique


def alter(wire, *upsertions, deletions=()):
    deletions = [{"name": name, "mechanism": mechanism} for name, mechanism in deletions]
    results = wire.call("AlterUserScramCredentials", upsertions=upsertions, deletions=deletions).results
    assert all(bool(result.error_message) == bool(result.error_code) for result in results)
    return sorted((result.user, result.error_code) for result in results)


def describe(wire, names):
    answer = wire.call("DescribeUserScramCredentials", users=names and [{"name": name} for name in names])
    assert answer.error_code == Error.NONE
    return {result.user: result.error_code for result in answer.results}


def test_a_user_lasts_as_long_as_one_of_its_credentials(wire, await_credentials):
    user = unique("user=,é")
    for mechanism, iterations in [(1, 4096), (2, 16384), (1, 5000)]:
        assert alter(wire, credential(user, "secret", mechanism, iterations)) == [(user, Error.NONE)]
    await_credentials(user, {1: 5000, 2: 16384})
    assert {user, USER} <= describe(wire, None).keys() & describe(wire, []).keys()

    assert alter(wire, deletions=[(user, 1)]) == [(user, Error.NONE)]
    await_credentials(user, {2: 16384})
    assert alter(wire, deletions=[(user, 1)]) == [(user, Error.RESOURCE_NOT_FOUND)]
    assert alter(wire, deletions=[(user, 2)]) == [(user, Error.NONE)]
    await_credentials(user, {})
    assert user not in describe(wire, None)


def test_describing_names_each_user_once(wire):
    assert describe(wire, [USER, "nobody"]) == {USER: Error.NONE, "nobody": Error.RESOURCE_NOT_FOUND}
    assert describe(wire, [USER, USER]) == {USER: Error.DUPLICATE_RESOURCE}


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"iterations": 4095}, Error.UNACCEPTABLE_CREDENTIAL),
        ({"iterations": 16385}, Error.UNACCEPTABLE_CREDENTIAL),
        ({"iterations": -1}, Error.UNACCEPTABLE_CREDENTIAL),
        ({"name": ""}, Error.UNACCEPTABLE_CREDENTIAL),
        ({"mechanism": 0}, Error.UNSUPPORTED_SASL_MECHANISM),
        ({"mechanism": 3}, Error.UNSUPPORTED_SASL_MECHANISM),
        *(
            pytest.param(change, Error.UNACCEPTABLE_CREDENTIAL, marks=pytest.mark.anabranch_only)
            for change in ({"salt": b""}, {"salted_password": b"short"}, {"name": "a\nb"})
        ),
    ],
    ids=str,
)
def test_a_bad_credential_is_refused_alone(wire, await_credentials, change, error):
    bad, good = credential(unique("bad"), "secret") | change, unique("good")
    assert alter(wire, bad, credential(good, "secret")) == [(bad["name"], error), (good, Error.NONE)]
    await_credentials(good, {1: 4096})
    assert describe(wire, [bad["name"]]) == {bad["name"]: Error.RESOURCE_NOT_FOUND}


def test_a_request_changes_a_user_once(wire):
    user = unique("user")
    assert alter(wire, credential(user, "a", 1), credential(user, "a", 2)) == [(user, Error.DUPLICATE_RESOURCE)]
    assert alter(wire, credential(USER, "a"), deletions=[(USER, 2)]) == [(USER, Error.DUPLICATE_RESOURCE)]
    assert describe(wire, [user]) == {user: Error.RESOURCE_NOT_FOUND}


def test_both_need_rights_on_the_cluster(stranger):
    connection = stranger()
    connection.call("SaslHandshake", mechanism="PLAIN")
    connection.call("SaslAuthenticate", auth_bytes=f"\0{USER}\0{PASSWORD}".encode())
    assert alter(connection, credential(USER, "mine")) == [(USER, Error.CLUSTER_AUTHORIZATION_FAILED)]
    answer = connection.call("DescribeUserScramCredentials", users=[{"name": USER}])
    assert (answer.error_code, only(answer.results).credential_infos) == (Error.CLUSTER_AUTHORIZATION_FAILED, [])
