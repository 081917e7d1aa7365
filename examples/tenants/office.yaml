name: office
classifier: ip,nw_src=10.2.0.0/24
ports: {ingress: uplink, egress: core}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    authoritative: true
    ports: {ingress: fw-in, egress: fw-out}
  - name: meter
    kind: probe
    ports: {ingress: meter-in, egress: meter-out}
