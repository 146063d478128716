"""The checker: campaigns, targets, mutants, reports, the audit and the `onceward` command."""
