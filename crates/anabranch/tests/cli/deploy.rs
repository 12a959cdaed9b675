//! The Dockerfile and the files in `deploy/`, as far as they can be tried without Docker, systemd or Grafana.
//!
//! A container or a machine is played by a process, with a directory for its root and a loopback address of its own.

// Elsewhere 127.0.0.1 is the only loopback address.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::{Captures, Regex};
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::{Server, serve};
use crate::shadow::{await_copy, link};
use crate::shell::{Shell, column, until};

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

/// What the one group in `pattern` takes, wherever that matches.
fn find<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

/// A loopback address that no other process of tests uses, so that the files' own ports are free on it.
fn loopback(host: usize) -> String {
    let [.., high, low] = std::process::id().to_be_bytes();
    format!("127.{high}.{low}.{}", 100 + host)
}

/// Where each address in the files lies in a test, by `host:port` or else by its host.
#[derive(Clone, Default)]
struct Network(BTreeMap<String, String>);

impl Network {
    /// Panics at an address that it does not know, so none is opened or called outside the test.
    fn translate(&self, text: &str) -> String {
        let translate = |found: &Captures| match self.0.get(&found[0]) {
            Some(address) => address.clone(),
            None => format!("{}:{}", self.0.get(&found[1]).expect(&found[0]), &found[2]),
        };
        Regex::new("([a-z0-9.-]*):([0-9]+)").unwrap().replace_all(text, translate).into()
    }

    fn with(mut self, from: &str, to: &str) -> Self {
        self.0.insert(from.into(), to.into());
        self
    }
}

struct Root(TempDir);

impl Root {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, absolute: &str) -> PathBuf {
        self.0.path().join(absolute.strip_prefix('/').unwrap())
    }

    /// A variable's value or an argument, which is moved here if it is a path.
    fn translate(&self, text: &str, network: &Network) -> String {
        if text.starts_with('/') { self.path(text).display().to_string() } else { network.translate(text) }
    }

    fn write(&self, absolute: &str, text: &str) {
        let path = self.path(absolute);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    /// `anabranch serve` with no addresses of a test's own.
    fn serve(&self) -> Command {
        let mut command = serve(self.0.path());
        command.env_remove("ANABRANCH_KAFKA_ADDR").env_remove("ANABRANCH_ADMIN_ADDR");
        command
    }

    /// Runs the Dockerfile's image, with `variables` on top of its own.
    fn run_image(&self, network: &Network, variables: &BTreeMap<String, String>) -> Server {
        let dockerfile = read("Dockerfile");
        assert!(dockerfile.ends_with("ENTRYPOINT [\"anabranch\"]\nCMD [\"serve\"]\n"));
        let (from, to) = find("\nCOPY (deploy/[^\n]+)", &dockerfile)[0].split_once(' ').unwrap();
        self.write(to, &network.translate(&read(from)));
        let own = find("\nENV ([^\n]+)", &dockerfile).into_iter().map(|it| it.split_once('=').unwrap());
        let all = own.chain(variables.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let server = Server::start(self.serve().envs(all.map(|(name, value)| (name, self.translate(value, network)))));
        // A misspelt variable is only a warning.
        assert!(!server.log().contains("ignoring"), "{}", server.log());
        server
    }

    fn holds_data_in(&self, absolute: &str) -> bool {
        self.path(absolute).join("anabranch.json").exists()
    }
}

/// The addresses that a client which comes to `address` is sent on to.
fn advertised(client: &Shell, address: &str) -> Vec<String> {
    let brokers = client.json(&format!("cluster info --brokers {address}"))["brokers"].take();
    let show = |it: &Value| format!("{}:{}", it["host"].as_str().unwrap(), it["port"]);
    brokers.as_array().unwrap().iter().map(show).collect()
}

#[test]
fn the_image_keeps_its_data_in_its_volume_and_passes_its_health_check() {
    let (dockerfile, root, ip) = (read("Dockerfile"), Root::new(), loopback(0));
    let network = Network::default().with("0.0.0.0", &ip).with("127.0.0.1", &ip);
    let server = root.run_image(&network, &BTreeMap::new());
    assert!(root.holds_data_in(find("\nVOLUME ([^\n]+)", &dockerfile)[0]));
    let exposed = find("\nEXPOSE ([^\n]+)", &dockerfile)[0].split(' ').map(|port| format!("{ip}:{port}"));
    assert_eq!(Vec::from_iter(exposed), [server.kafka_addr(), server.admin_addr()]);
    assert_eq!(advertised(&Shell::start(), server.kafka_addr()), [server.kafka_addr()]);
    let check = network.translate(find("http://([^ ]+)", &dockerfile)[0]);
    assert!(server.get(check.strip_prefix(server.admin_addr()).unwrap()).starts_with("HTTP/1.1 200"));
}

#[derive(Deserialize)]
struct Compose {
    services: BTreeMap<String, Service>,
}

#[derive(Deserialize)]
struct Service {
    environment: BTreeMap<String, String>,
    ports: Vec<String>,
    volumes: [String; 1],
}

#[test]
fn the_compose_file_founds_a_cluster_that_serves_the_host_and_other_containers() {
    let Compose { services } = serde_saphyr::from_str(&read("deploy/compose.yaml")).unwrap();
    let (mut network, roots) = (Network::default(), [(); 3].map(|()| Root::new()));
    for (index, (name, service)) in services.iter().enumerate() {
        let ip = loopback(1 + index);
        let ports = service.ports.iter().map(|it| it.rsplit_once(':').unwrap());
        network.0.extend(ports.map(|(published, port)| (published.into(), format!("{ip}:{port}"))));
        network.0.insert(name.clone(), ip);
    }
    // None is ready before all have started.
    let _nodes: Vec<_> = std::thread::scope(|scope| {
        let starting = Vec::from_iter(services.iter().zip(&roots).map(|((name, service), root)| {
            let network = network.clone().with("0.0.0.0", &network.0[name]);
            scope.spawn(move || root.run_image(&network, &service.environment))
        }));
        starting.into_iter().map(|node| node.join().unwrap()).collect()
    });
    for ((name, service), root) in services.iter().zip(&roots) {
        assert!(root.holds_data_in(service.volumes[0].strip_prefix(&format!("{name}:")).unwrap()));
    }

    let client = Shell::start();
    let from_host = ["127.0.0.1:9092", "127.0.0.1:9093", "127.0.0.1:9094"].map(|it| network.translate(it));
    let from_container = ["node-0:9092", "node-1:9092", "node-2:9092"].map(|it| network.translate(it));
    for admin in ["127.0.0.1:9644", "127.0.0.1:9645", "127.0.0.1:9646"] {
        let health = client.json(&network.translate(&format!("cluster health --wait --admin {admin}")));
        assert_eq!(health["all_nodes"], json!([0, 1, 2]));
    }
    for addresses in [&from_host, &from_container] {
        for address in addresses {
            until(|| advertised(&client, address) == *addresses);
        }
    }
    client.feed(&format!("topic produce greetings --brokers {}", from_host[1]), "hello\n").ok();
    // That node may not know of the topic yet.
    let consume = format!("topic consume greetings --offset :end --brokers {}", from_container[2]);
    until(|| client.run(&consume).stdout == b"hello\n");
}

#[test]
fn the_units_command_keeps_its_data_in_its_state_directory_and_stops_with_success() {
    let (unit, root) = (read("deploy/anabranch.service"), Root::new());
    let addresses = "listeners=PLAINTEXT://127.0.0.1:0\nadmin.addr=127.0.0.1:0\n";
    root.write(find("--config ([^ \n]+)", &unit)[0], addresses);
    let arguments = find("\nExecStart=/usr/local/bin/anabranch serve ([^\n]+)", &unit)[0].split(' ');
    let mut server = Server::start(root.serve().args(arguments.map(|it| root.translate(it, &Network::default()))));
    assert!(root.holds_data_in(&format!("/var/lib/{}", find("\nStateDirectory=([^\n]+)", &unit)[0])));
    assert!(server.stop(Signal::TERM).success());
}

#[test]
fn the_dashboard_uses_only_series_and_labels_that_brokers_serve() {
    let (source, shadow) = (Shell::with_topic(1, 2), Shell::start());
    source.values("t --group billing --num 1");
    link(&source, &shadow);
    await_copy(&shadow, "dr", 2);
    let served = source.server.get("/metrics") + &shadow.server.get("/metrics");

    let dashboard: Value = serde_json::from_str(&read("deploy/grafana-dashboard.json")).unwrap();
    let targets = column(&dashboard["panels"], "targets");
    let targets = targets.as_array().unwrap().iter().filter_map(Value::as_array).flatten();
    let mut queries =
        Vec::from_iter(targets.map(|it| format!("{} {}", it["expr"].as_str().unwrap(), it["legendFormat"])));
    assert!(!queries.is_empty());
    queries.push(dashboard["templating"].to_string());
    for query in &queries {
        let grouped = find(r"by \(([a-z, ]+)\)", query).into_iter().flat_map(|list| list.split(", "));
        let labels = grouped.chain(find(r"\{\{([a-z]+)", query)).map(|label| format!("{label}=\""));
        let selectors = find(r#"([a-z]+="[^"]+")"#, query).into_iter().map(String::from);
        // Prometheus adds these two.
        let is_the_brokers = |it: &String| !it.starts_with("job=") && !it.starts_with("instance=");
        let wanted = Vec::from_iter(labels.chain(selectors).filter(is_the_brokers));
        let names = find("(anabranch_[a-z_]+)", query);
        assert!(!names.is_empty(), "{query}");
        for name in names {
            let mut series = served.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
            assert!(series.any(|line| wanted.iter().all(|it| line.contains(it))), "no {name} has {wanted:?}");
        }
    }
}
