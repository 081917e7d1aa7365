packet_size: 800
hosts:
  - {name: a, address: 192.0.2.1, cores: 4, bandwidth: 10, ends: [ingress]}
  - {name: b, address: 192.0.2.2, cores: 4, bandwidth: 10, ends: [egress]}
