"""One policy on several hosts: where each instance goes, and the part that each host applies."""
