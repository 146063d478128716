"""What the monitors of every component share: their base class, results, traces and calendar."""
