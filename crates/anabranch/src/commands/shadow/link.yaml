# A shadow link. Try it with `anabranch shadow create --config-file FILE --dry-run`.
name: $NAME

client_options:
  # The cluster to copy, as a list of "HOST:PORT".
  bootstrap_servers: $SERVERS
  # tls_settings:
  #   enabled: true
  #   tls_file_settings: {ca_path: ca.pem}  # With cert_path and key_path for mutual TLS.
  # authentication_configuration:  # Or plain_configuration, with a username and a password.
  #   scram_configuration: {username: link, password: "secret", scram_mechanism: SCRAM_SHA_256}
  # max_bytes_per_second: 100000000

# A filter is LITERAL or PREFIX, and INCLUDE or EXCLUDE. Any EXCLUDE wins, and no filters select nothing.
topic_metadata_sync_options:
  interval: 30s
  auto_create_shadow_topic_filters:
    - {pattern_type: LITERAL, filter_type: INCLUDE, name: "*"}
  # Or start_at_latest: {}, or start_at_timestamp: 2030-01-31T00:00:00Z
  start_at_earliest: {}

# After a failover, consumers read again what they committed within the last interval.
consumer_offset_sync_options:
  interval: 5s
  group_filters:
    - {pattern_type: LITERAL, filter_type: INCLUDE, name: "*"}

# Both clusters must enforce ACLs. Passwords are not copied.
# security_sync_options:
#   acl_filters:
#     - resource_filter: {resource_type: ANY, pattern_type: ANY, name: ""}
#       access_filter: {principal: "", operation: ANY, permission_type: ANY, host: ""}

# Apache Kafka has no roles. A role here that the filters select is deleted if the source lacks it.
# role_sync_options:
#   role_name_filters:
#     - {pattern_type: LITERAL, filter_type: INCLUDE, name: "*"}
