name: shop
classifier: ip,nw_src=10.1.0.0/24
ports: {ingress: uplink, egress: core}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    authoritative: true
    ports: {ingress: fw-in, egress: fw-out}
  - name: shop-acl
    kind: iptables
    mode: bridged
    rules: shop.rules
    authoritative: true
    ports: {ingress: acl-in, egress: acl-out}
