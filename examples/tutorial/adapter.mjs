// onceward check -- node adapter.mjs
import { run, serve } from "./harness.mjs"; // First: it fakes Date.
import { Scheduler } from "./scheduler.mjs"; // YOUR CODE: import your scheduler instead.

let scheduler;

const adapter = {
  // YOUR CODE: start as your application does, with all state in `folder` and run() as the job.
  open({ folder, time, zone, first }) {
    scheduler = new Scheduler(`${folder}/jobs.json`, (job) => run(null, null, job));
    if (first) scheduler.add("digest", time, zone);
  },
  // YOUR CODE: or delete it, and "several-jobs" below, if you have only one job.
  add: ({ job, time, zone }) => scheduler.add(job, time, zone),
  // YOUR CODE: call what your timer calls.
  tick: () => scheduler.tick(),
  // YOUR CODE: or delete both, if you have no pause.
  pause: ({ job = "digest" }) => scheduler.pause(job),
  resume: ({ job = "digest" }) => scheduler.resume(job),
};

serve("my-scheduler", adapter, ["several-jobs", "run-failure"]);
