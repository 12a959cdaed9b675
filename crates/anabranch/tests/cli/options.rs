//! The global flags, profiles and completions.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};
use serde_json::json;

use crate::shell::{Shell, column, until};

const PROFILES: &str = ".config/anabranch/profiles.yaml";

/// An address that refuses connections for as long as the socket is held.
fn closed_port() -> (impl Sized, String) {
    let held = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&held, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = std::net::SocketAddr::try_from(getsockname(&held).unwrap()).unwrap();
    (held, address.to_string())
}

#[test]
fn a_wrong_address_or_setting_gets_one_line() {
    let (shell, (_held, closed)) = (Shell::start(), closed_port());
    let unreachable = format!("cannot reach {closed}");
    for (line, expected) in [
        (&*format!("topic list --brokers {closed}"), &*unreachable),
        (&format!("topic consume t -X bootstrap.servers={closed}"), "the address is from the command line"),
        (&format!("-b {closed} topic produce t"), &unreachable),
        ("topic list --brokers 127.0.0.1:port", "are not HOST:PORT"),
        ("topic list --admin 127.0.0.1:port", "is not HOST:PORT"),
        ("group list -X sasl.pasword=hunter2", "did you mean \"sasl.password\""),
        ("group list -X hunter2", "-X: expected KEY=VALUE"),
        ("group list -X sasl.password=hunter2", "security.protocol must be"),
        // Each level's settings count.
        ("-X acks=2 cluster -X client.id=a info -X linger.ms=1", "acks must be one of"),
        ("cluster info --format yaml", "takes text or json"),
        ("topic consume t --format %z", "%z is not one of"),
        ("topic consume ^(", "is not a regular expression"),
        ("topic list --profile none", "there is no profile \"none\""),
        ("--no-confirm serve --set no.such.key=1", "serve takes none of the flags"),
    ] {
        let refusal = shell.refusal(line);
        assert!(refusal.contains(expected) && refusal.lines().count() == 1, "{line}: {refusal}");
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
    assert_eq!(shell.ok(&format!("--format json topic --admin {closed} list --no-confirm -X client.id=a")), "[]\n");
}

#[test]
fn a_broker_that_is_advertised_out_of_reach_and_an_admin_api_that_is_down_name_their_settings() {
    let (_held, closed) = closed_port();
    let shell = Shell::start_in(tempfile::tempdir().unwrap(), &[&format!("advertised.listeners=PLAINTEXT://{closed}")]);
    until(|| shell.refusal("topic create t -X default.api.timeout.ms=500").contains("its advertised.listeners"));
    let produce = "topic produce t -X delivery.timeout.ms=1000 -X request.timeout.ms=500 -X max.block.ms=1000";
    until(|| shell.feed(produce, "a\n").refusal().contains("its advertised.listeners"));
    assert!(shell.refusal(&format!("cluster health --admin {closed}")).contains("as its --admin-addr"));
}

#[test]
fn flags_win_over_a_named_profile_then_variables_then_the_current_profile() {
    let (shell, (_held, closed)) = (Shell::start(), closed_port());
    let open = shell.server.kafka_addr();
    shell.ok(&format!("profile create up --brokers {open}"));
    shell.ok(&format!("profile create down --brokers {closed}"));
    assert_eq!(column(&shell.json("profile list"), "current"), json!([true, false]));
    shell.ok("topic list");
    assert!(shell.refusal("topic list --profile down").contains("the address is from profile \"down\""));
    shell.ok(&format!("topic list --profile down --brokers {open}"));

    shell.ok("profile use up");
    shell.ok("profile set -X acks=0 -X enable.idempotence=true");
    assert!(shell.refusal("topic produce t").contains("enable.idempotence needs acks=all"));
    shell.ok("topic produce t -X acks=all");
    shell.ok("profile set up --unset acks");
    shell.ok("topic produce t");

    assert!(shell.refusal("profile set -X acks=2").contains("acks must be"));
    assert!(shell.refusal("profile create up").contains("exists"));
    assert!(shell.refusal("profile delete up").contains("--no-confirm"));
    shell.ok("profile delete up --no-confirm");
    assert_eq!(
        shell.json("profile list"),
        json!([{"name": "down", "current": false, "brokers": closed, "admin": null}])
    );
}

#[test]
fn a_password_stays_private() {
    let shell = Shell::start();
    let path = shell.path(PROFILES);
    shell.ok("profile create p -X sasl.password=hunter2 -X client.id=007 -X group.id=null");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(column(&shell.json("profile print")["settings"], "value"), json!(["007", "null", "<hidden>"]));

    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    assert!(shell.refusal("topic list").contains("chmod 600"));
    fs::write(&path, "\u{feff}profiles:\r\n  p:\r\n    settings:\r\n      client.id: 007").unwrap();
    assert_eq!(shell.json("profile print p")["settings"][0]["value"], "007");
    fs::write(&path, "profiles:\n  p:\n    setings: {sasl.password: hunter2}\n").unwrap();
    let refusal = shell.refusal("profile use p");
    assert!(refusal.contains("setings") && refusal.contains("line 3") && !refusal.contains("hunter2"), "{refusal}");
}

#[test]
fn completions_know_the_verbs_and_the_global_flags() {
    let shell = Shell::start();
    for name in ["bash", "zsh", "fish"] {
        let script = shell.ok(&format!("completion {name}"));
        assert!(script.contains("trim-prefix") && script.contains("no-confirm"), "{name}");
    }
}
