name: operator
classifier: "tcp,nw_src=10.0.0.0/8,tp_dst=80"
ports: {ingress: uplink, egress: core}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    authoritative: true
    ports: {ingress: fw-in, egress: fw-out}
  - name: ids
    kind: snort
    rules: ids.rules
    ports: {ingress: ids-in, egress: ids-out}
