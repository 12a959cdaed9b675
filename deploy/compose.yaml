# A cluster of three nodes without logins, for one machine: docker compose -f deploy/compose.yaml up --wait
#
#                    Kafka                   Admin API
# From the host      127.0.0.1:9092 to 9094  127.0.0.1:9644 to 9646
# From a container   node-0:9092 and so on   node-0:9644 and so on
name: anabranch

x-node: &node
  build: ..
  restart: unless-stopped
  # A node hands over what it leads before it stops, which can outlast the default of 10 s.
  stop_grace_period: 30s
  ulimits:
    nofile: 262144
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# A client is sent to the addresses of the listener that it came by, so the host and the containers each have one.
x-settings: &settings
  ANABRANCH_LISTENERS: CONTAINERS://0.0.0.0:9092,HOST://0.0.0.0:19092
  ANABRANCH_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT
  # Never publish this port: whoever reaches it can read and change everything.
  ANABRANCH_RPC_ADDR: 0.0.0.0:9744
  ANABRANCH_SEEDS: node-0:9744,node-1:9744,node-2:9744

services:
  node-0:
    <<: *node
    environment:
      <<: *settings
      ANABRANCH_NODE_ID: "0"
      ANABRANCH_ADVERTISED_LISTENERS: CONTAINERS://node-0:9092,HOST://127.0.0.1:9092
      ANABRANCH_ADVERTISED_RPC_ADDR: node-0:9744
    ports: ["127.0.0.1:9092:19092", "127.0.0.1:9644:9644"]
    volumes: ["node-0:/var/lib/anabranch"]

  node-1:
    <<: *node
    environment:
      <<: *settings
      ANABRANCH_NODE_ID: "1"
      ANABRANCH_ADVERTISED_LISTENERS: CONTAINERS://node-1:9092,HOST://127.0.0.1:9093
      ANABRANCH_ADVERTISED_RPC_ADDR: node-1:9744
    ports: ["127.0.0.1:9093:19092", "127.0.0.1:9645:9644"]
    volumes: ["node-1:/var/lib/anabranch"]

  node-2:
    <<: *node
    environment:
      <<: *settings
      ANABRANCH_NODE_ID: "2"
      ANABRANCH_ADVERTISED_LISTENERS: CONTAINERS://node-2:9092,HOST://127.0.0.1:9094
      ANABRANCH_ADVERTISED_RPC_ADDR: node-2:9744
    ports: ["127.0.0.1:9094:19092", "127.0.0.1:9646:9644"]
    volumes: ["node-2:/var/lib/anabranch"]

volumes:
  node-0:
  node-1:
  node-2:
