"""The sfc-nfp command: one module for each subcommand."""
