//! Finds set-ups that are valid, but that do something else here than they did with Kafka.

use super::{Config, Settings};

impl Config {
    /// Each says what happens, and what to do if that was not meant.
    pub(super) fn cautions(&self, settings: &Settings) -> Vec<String> {
        let mut cautions = Vec::new();
        let had_peers = self.given.iter().any(|given| match given.key.as_str() {
            "process.roles" => given.value.trim() == "broker",
            "controller.quorum.voters" | "controller.quorum.bootstrap.servers" => given.value.contains(','),
            _ => false,
        });
        if had_peers && settings.rpc_addr.is_none() {
            let caution = "this node is a cluster of its own, though Kafka's settings speak of others; \
                           to join nodes, give each --rpc-addr and the same --seeds";
            cautions.push(caution.to_owned());
        }
        for listener in &settings.listeners {
            let (name, bind, advertised) = (&listener.name, &listener.bind, listener.advertised(listener.bind.port));
            if bind.is_loopback() && !advertised.is_loopback() {
                cautions.push(format!(
                    "clients are sent to {advertised}, but only this machine can reach {bind}; \
                     for others, listen on {name}://:{}",
                    bind.port
                ));
            }
        }
        if !self.kafka_variables.is_empty() {
            let names = self.kafka_variables.join(", ");
            cautions.push(format!("ignoring {names}; a setting's variable starts with ANABRANCH_"));
        }
        cautions
    }
}

/// Whether Kafka's container images would take this variable for a setting that there is here too.
pub(super) fn is_kafka_variable(name: &str) -> bool {
    let key = name.strip_prefix("KAFKA_CFG_").or_else(|| name.strip_prefix("KAFKA_"));
    key.is_some_and(|key| Settings::key(&super::key_of_variable(key)).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cautions(config: Config) -> String {
        config.cautions(&config.resolve().unwrap()).join("\n")
    }

    #[test]
    fn one_of_kafkas_several_nodes_is_told_that_it_is_alone() {
        let voters = |list: &str| Config::default().set("controller.quorum.voters", list);
        assert!(cautions(voters("1@a:1,2@b:1")).contains("a cluster of its own"));
        assert_eq!(cautions(voters("1@a:1")), "");
        assert_eq!(cautions(voters("1@a:1,2@b:1").set("rpc.addr", "a:2")), "");
    }

    #[test]
    fn a_listener_on_loopback_should_not_be_advertised_beyond_it() {
        let advertising = |address: &str| Config::default().set("advertised.listeners", address);
        assert!(cautions(advertising("PLAINTEXT://kafka:9092")).ends_with("listen on PLAINTEXT://:9092"));
        assert_eq!(cautions(advertising("PLAINTEXT://kafka:9092").kafka_addr("0.0.0.0:9092")), "");
        assert_eq!(cautions(advertising("PLAINTEXT://localhost:19092")), "");
    }

    #[test]
    fn the_variables_of_kafkas_images_are_named_without_their_values() {
        let names = ["KAFKA_LISTENERS", "KAFKA_HOME", "KAFKA_CFG_SSL_KEY_PASSWORD"];
        assert_eq!(
            cautions(Config::default().variables(names.map(|name| (name, "hunter2")))),
            "ignoring KAFKA_LISTENERS, KAFKA_CFG_SSL_KEY_PASSWORD; a setting's variable starts with ANABRANCH_"
        );
    }
}
