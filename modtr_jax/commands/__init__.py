"""The arguments of each subcommand. It imports JAX only once they are known to be good."""
