"""Seeded generators of scenarios for the `recurring` profile.

| Module              | Generates                                                              |
|---------------------|------------------------------------------------------------------------|
| `setups`            | The zone, limits, IDs and texts of a scenario                          |
| `action_generators` | Single random actions and faults                                       |
| `preparations`      | The steps that lead to each class of state                             |
| `operations`        | Every command and wake, in each class of state                         |
| `perturbations`     | Every fault and every concurrent event that can hit a port call        |
| `rounds`            | Simulations in which many short rounds follow one another              |
| `sweeps`            | Each perturbation at each port call of each operation                  |
| `state_tables`      | Every combination of state, control, report and leftover work          |
| `table_rows`        | How a state table is built from its axes, and run                      |
| `first_days`        | Faults in a creation, and the days around a change of UTC offset       |
| `fragments`         | Short sequences about one subject, such as clock changes or proofs     |
| `scenarios`         | Days of ordinary work, with fragments and faults mixed in              |
| `large_counts`      | Scenarios that cross the contract's real limits                        |

No generator knows what is correct, or which calls an implementation makes.
"""
