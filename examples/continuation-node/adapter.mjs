// onceward check -- node examples/continuation-node/adapter.mjs
import { serve } from "./lockstep.mjs";
import { createScheduler } from "./scheduler.mjs";

serve({
  hello: {
    name: "continuation-node-example",
    profiles: ["continuation"],
    // Remove "instances" if the scheduler has mutable state at module level.
    features: ["transactions", "instances"],
  },
  boot: createScheduler,
});
