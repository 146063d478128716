// An adapter for the `clock` and `recurring` profiles. To check it:
//   onceward check -- node examples/node/adapter.mjs
import { getOffset, nextDue } from "./civil.mjs";
import { serve } from "./lockstep.mjs";
import { createScheduler } from "./scheduler.mjs";

serve({
  hello: {
    name: "node-example",
    profiles: ["clock", "recurring"],
    // Remove "instances" if the scheduler has mutable state at module level.
    features: ["hints", "limits", "watches", "status", "proofs", "tools", "instances"],
  },
  methods: {
    "clock.next": ({ time, zone, after }) => ({ at: nextDue({ time, zone }, after) }),
    "clock.offset": ({ zone, at }) => ({ offset: getOffset(zone, at) }),
  },
  boot: createScheduler,
});
