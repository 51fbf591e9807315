"""Many workers on real PostgreSQL and NATS servers."""
