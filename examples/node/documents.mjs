// The schedule document, and the parts of a snapshot that follow from it.

// The contract only requires that a revision rises. This step shows that nothing may assume 1.
const REVISION_STEP = 10;

/** Returns the document of a new, paused schedule. `profile` is the coordinator's profile name. */
export function buildDocument(createCommand, profile) {
  const { schedule, request, title, instructions, clock, taskMode, template } = createCommand;
  const watches = [...new Set(createCommand.watches)];
  return {
    id: schedule,
    request,
    title,
    instructions,
    clock,
    watches,
    profile,
    taskMode,
    template,
    createdAt: Date.now(),
    revision: REVISION_STEP,
    state: "paused",
    job: null, // {role, lease} of the Job that should be running: see jobs.mjs
    pendingInterrupt: null, // {request, session} of a Pause or Stop that has yet to interrupt
    pending: null, // the pending passage: see passages.mjs
    lastDay: "", // the latest civil day for which a passage was reserved
    cursors: watches.map(() => null), // for each watch, the ID of the last processed message
    controls: [], // control records, oldest first: see records.mjs
    evictedControlRevision: 0,
    history: [],
  };
}

/** Raises the revision of `doc`. */
export function incrementRevision(doc) {
  doc.revision += REVISION_STEP;
}

/** Returns the state that a user sees. `jobRole` is the role of the live Job, or null. */
export function getDisplayedState(doc, jobRole) {
  return doc.state === "running" && jobRole !== "daily" ? "interrupted" : doc.state;
}

/** Returns the controls that `doc` accepts. `jobRole` is the role of the live Job, or null. */
export function getAvailableActions(doc, jobRole) {
  const check = doc.pending && !jobRole ? ["check"] : [];
  const runNow = doc.pending ? [] : ["run-now"];
  return {
    paused: [doc.pending ? "resume" : "play", "stop", ...runNow, ...check],
    running: ["pause", "stop", ...runNow],
    interrupted: ["resume", "pause", "stop", ...runNow],
    stopped: check,
  }[getDisplayedState(doc, jobRole)];
}
