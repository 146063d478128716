"""The seeded generators of `gateway` scenarios."""
