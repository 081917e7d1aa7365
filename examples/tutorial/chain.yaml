# The ports have the names that the lab gives them.
name: web
ports: {ingress: client, egress: server}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    ports: {ingress: fw-in, egress: fw-out}
    authoritative: false
  - name: ids
    kind: snort
    rules: ids.rules
    ports: {ingress: ids-in, egress: ids-out}
