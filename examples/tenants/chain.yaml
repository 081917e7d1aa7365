# Two tenants share a firewall, and the operator's IDS watches all their web traffic.
name: tenants
pipelets: [shop.yaml, office.yaml, operator.yaml]
