# Four detectors that share one pass inside the switch. See docs/apps.md.
name: guarded
ports: {ingress: uplink, egress: web}
functions:
  - {name: flood, kind: dos, params: {mbps: 5000, policy: discard}}
  - {name: surge, kind: anomaly}
  - {name: port-scans, kind: vscan, params: {ports: 100, time: 5, redirect: honeypot}}
  - {name: host-scans, kind: hscan, params: {hosts: 100, time: 5, policy: discard}}
