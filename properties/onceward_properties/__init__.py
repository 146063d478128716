"""The oracle and the verification of the reference: invariants, machines, monitors and proofs."""
