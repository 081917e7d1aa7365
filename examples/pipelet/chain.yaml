# Figure 2 of the E2 paper (Palkar et al., SOSP 2015).
name: pipelet
ports: {ingress: uplink, egress: core}
functions:
  - name: ids
    kind: ids
    outputs: [safe, unsafe]
    ports: {ingress: ids-in, safe: ids-safe, unsafe: ids-unsafe}
    service_rate: 150000
    lab: {command: python3 ids.py}
  - name: cache
    kind: proxy
    mode: bridged
    ports: {ingress: cache-in, egress: cache-out}
    service_rate: 80000
  - name: normalizer
    kind: iptables
    mode: bridged
    rules: normalizer.rules
    authoritative: true
    ports: {ingress: norm-in, egress: norm-out}
    service_rate: 400000
  - name: monitor
    kind: snort
    rules: monitor.rules
    ports: {ingress: monitor-in, egress: monitor-out}
    service_rate: 200000
edges:
  - {from: ingress, to: ids, rate: 100000}
  - {from: ids/safe, to: cache, filter: tcp dst port 80, rate: 60000}
  - {from: ids/safe, to: monitor, rate: 35000}
  - {from: ids/unsafe, to: normalizer, rate: 5000}
  - {from: cache, to: monitor}
  - {from: normalizer, to: monitor}
  - {from: monitor, to: egress}
