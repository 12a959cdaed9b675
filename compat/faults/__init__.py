"""Runs a cluster under faults and real clients, and checks what they saw. See docs/fault-testing.md.

`machine`, `network` and `cluster` are what can be broken, and `nemesis` breaks it. `clients` and `probes` write the
`history`, which `checker` judges. Only `scenario` knows them all, and `shadow`, which runs two clusters
with a `link` between them and has a `shadow_checker`.
"""
