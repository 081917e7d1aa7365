# A stateful filter and two balancers, all inside the switch. Port 80 is shared by the request's
# host and path, and port 443 by connection.
name: balancers
ports: {ingress: uplink, egress: site}
functions:
  - name: filter
    kind: conntrack
    params:
      forward: ["tcp,tp_dst=80", "tcp,tp_dst=443", icmp]
  - name: web
    kind: l7-balancer
    params:
      address: 192.0.2.80
      routes:
        - {host: static.example.com, servers: [10.2.0.7]}
        - {path: /api/, servers: [{address: 10.2.0.8, port: 8080}]}
      servers: [10.2.0.5, 10.2.0.6]
  - name: tls
    kind: l4-balancer
    params:
      address: 192.0.2.80
      port: 443
      servers: [{address: 10.2.0.5, weight: 3}, 10.2.0.6]
