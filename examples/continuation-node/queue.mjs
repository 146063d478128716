// The wake queue: how a wake becomes a run, and when a stranded issue gets a recovery wake.
//
// An issue has at most one unfinished run. Wakes wait behind that run, and are merged into the
// next one. The functions here do no I/O. They mutate the stored `state`, `{issues, agents}`,
// inside a transaction that scheduler.mjs opens.
const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const RECOVERY_LIMIT = 8;
const RETAINED_RECORD_COUNT = 8;

const USER_REASONS = ["issue_assigned", "issue_commented", "wake_requested", "wait_resolved"];
const RECOVERY_REASON = "issue_continuation_needed";
const WAKE_STATUS_BY_RUN_STATUS = { succeeded: "completed", cancelled: "cancelled" };

export const findById = (items, id) => items.find((item) => item.id === id);
export const isClosed = ({ status }) => status === "done" || status === "cancelled";
export const isInactive = (issue) => isClosed(issue) || issue.status === "backlog";
export const getRunningRun = (issue) => issue.runs.find((run) => run.status === "running");
export const getPendingWakes = (issue) => issue.wakes.filter(isPending);
const getUnfinishedRun = (issue) => issue.runs.find((run) => !run.finishedAt);
const isPending = ({ status }) => status === "queued" || status === "deferred";
const isUserWake = ({ reason }) => USER_REASONS.includes(reason);
const allocateId = (issue, kind) => `${issue.id}/${kind}-${++issue.lastSerial}`;

/** Appends a lifecycle event to `issue`. A suppression that continues is recorded once. */
function recordEvent(issue, kind, reason) {
  const last = issue.events.at(-1);
  if (kind === "suppressed" && last?.kind === kind && last.reason === reason) return;
  issue.events = [...issue.events, { at: Date.now(), kind, reason }].slice(-RETAINED_RECORD_COUNT);
}

/** Adds a wake to `issue`. Returns false, and skips the wake, if its idempotency key is spent. */
export function addWake(issue, reason, fields = {}) {
  const key = fields.idempotencyKey;
  const isSpent = issue.spentKeys.includes(key);
  if (key !== undefined && !isSpent) issue.spentKeys.push(key);
  const pendingStatus = getRunningRun(issue) ? "deferred" : "queued";
  const status = isSpent ? "skipped" : pendingStatus;
  issue.wakes.push({ id: allocateId(issue, "wake"), status, reason, ...fields });
  return !isSpent;
}

/** Gives each of `wakes` the terminal `status`. */
function closeWakes(issue, wakes, status) {
  for (const wake of wakes) wake.status = status;
  // The list is kept in order of closing, so that trimming it drops the oldest.
  issue.wakes = [...issue.wakes.filter((wake) => !wakes.includes(wake)), ...wakes];
}

/** Ends `run` with `status`, or as `cancelled` if requested, and promotes the deferred wakes. */
export function endRun(issue, run, status) {
  run.status = run.cancelRequested ? "cancelled" : status;
  run.finishedAt = Date.now();
  const claimedWakes = issue.wakes.filter((wake) => wake.status === "claimed");
  closeWakes(issue, claimedWakes, WAKE_STATUS_BY_RUN_STATUS[run.status] ?? "failed");
  for (const wake of getPendingWakes(issue)) wake.status = "queued";
  if (run.status === "interrupted" || run.status === "timed_out") {
    recordEvent(issue, "cleanup", run.status);
  }
  if (run.status === "interrupted") redeliverComment(issue, run);
  if (run.cancelRequested && !isClosed(issue)) escalate(issue, "An operator cancelled a run.");
}

/** A done issue gets no recovery run, so the comment of `lostRun` gets one more run of its own. */
function redeliverComment(issue, lostRun) {
  const { wakeReason, commentId } = lostRun.contextSnapshot;
  if (wakeReason !== "issue_commented" || lostRun.retryOfRunId) return;
  if (issue.status === "done" && getPendingWakes(issue).length === 0) {
    addWake(issue, wakeReason, { commentId, retryOfRunId: lostRun.id });
  }
}

/** Stops automatic runs on `issue` until a person's input, and shows `reason`. */
function escalate(issue, reason) {
  issue.recoveryAction = reason;
  recordEvent(issue, "escalated", reason);
}

/** Returns the agent of the first stage if `issue` is in review, and otherwise its assignee. */
function getResponsibleAgent(issue) {
  const reviewer = issue.waits.find(({ kind }) => kind === "stage")?.agent;
  return (issue.status === "in_review" && reviewer) || issue.assignee;
}

/** Returns the reason why no run may start on `issue`, not even a person's, if there is one. */
function getSuppressionReason(state, issue) {
  for (let node = issue; node; node = findById(state.issues, node.parent)) {
    if (node.paused) return "paused";
  }
  const agent = findById(state.agents, getResponsibleAgent(issue));
  if (agent?.invokable === false) return "agent not invokable";
  if (agent?.budget === 0) return "budget spent";
}

// An agent's stage is work for that agent, so it delays no run.
const isWaiting = (issue) => issue.waits.some((wait) => !(wait.kind === "stage" && wait.agent));
const expectsWork = (issue) =>
  !issue.recoveryAction && ["todo", "in_progress", "in_review"].includes(issue.status);

// Differs from the implementation-defined rule `retry-schedule`: any failure counts as one more run
// without progress, so retries, yields and recovery runs share one backoff and one limit.
function getBackoffMs({ noProgressCount }) {
  return noProgressCount < 2 ? 0 : Math.min(2 ** (noProgressCount - 1), 30) * MINUTE_MS;
}

/** Tells whether a wake for `reason` can still lead to a run on `issue`. */
function isStillNeeded(issue, reason) {
  if (!issue.assignee) return false;
  if (isInactive(issue)) return issue.status === "done" && reason === "issue_commented";
  return isUserWake({ reason }) || expectsWork(issue);
}

/** Cancels the pending wakes, and the run that has not started, if `issue` no longer needs them. */
function cancelObsoleteWork(issue) {
  const obsoleteWakes = getPendingWakes(issue).filter((wake) => !isStillNeeded(issue, wake.reason));
  closeWakes(issue, obsoleteWakes, "cancelled");
  const run = getUnfinishedRun(issue);
  if (!run || run.status === "running") return;
  const isSuperseded = getPendingWakes(issue).some(isUserWake);
  if (isSuperseded || !isStillNeeded(issue, run.contextSnapshot.wakeReason)) {
    endRun(issue, run, "cancelled");
  }
}

/** Drops the finished runs and wakes of `issue` that the snapshot no longer has to show. */
function trimHistory(issue) {
  const closedWakes = issue.wakes.filter((wake) => !isPending(wake) && wake.status !== "claimed");
  const expiredWakes = closedWakes.slice(0, -RETAINED_RECORD_COUNT);
  issue.wakes = issue.wakes.filter((wake) => !expiredWakes.includes(wake));
  issue.runs = issue.runs.slice(-RETAINED_RECORD_COUNT - 1);
}

/** Merges the pending wakes of `issue` into a new run and returns it, unless none may be created. */
function enqueueRun(issue) {
  const wakes = getPendingWakes(issue);
  const primaryWake = wakes.findLast(isUserWake) ?? wakes[0];
  if (!primaryWake) return;
  const isAutomatic = !isUserWake(primaryWake);
  if (isAutomatic && isWaiting(issue)) return;
  if (isAutomatic && issue.noProgressCount >= RECOVERY_LIMIT) {
    issue.status = "blocked";
    escalate(issue, `${RECOVERY_LIMIT} runs made no progress.`);
    closeWakes(issue, wakes, "cancelled");
    return;
  }
  const mergedWakes = wakes.filter((wake) => wake !== primaryWake);
  closeWakes(issue, mergedWakes, "coalesced");
  primaryWake.status = "claimed";
  const run = buildRun(issue, primaryWake);
  issue.runs.push(run);
  recordEvent(issue, "enqueued", primaryWake.reason);
  return run;
}

/** Returns the record of a run for `wake`. An automatic run is scheduled after its backoff. */
function buildRun(issue, wake) {
  const { reason, commentId, idempotencyKey } = wake;
  const isAutomatic = !isUserWake(wake);
  const lastRun = isAutomatic ? issue.runs.findLast((run) => run.startedAt) : undefined;
  const dueAt = lastRun ? lastRun.finishedAt + getBackoffMs(issue) : 0;
  const retriedRunId = lastRun && lastRun.status !== "succeeded" ? lastRun.id : null;
  const recoveryFields = { retryReason: reason, source: "issue.continuation_recovery" };
  return {
    id: allocateId(issue, "run"),
    agentId: getResponsibleAgent(issue),
    ...(dueAt > Date.now() ? { status: "scheduled_retry", scheduledAt: dueAt } : { status: "queued" }),
    invocationSource: isAutomatic ? "automation" : "on_demand",
    contextSnapshot: {
      wakeReason: reason,
      commentId,
      idempotencyKey,
      ...(reason === RECOVERY_REASON && recoveryFields),
    },
    retryOfRunId: wake.retryOfRunId ?? retriedRunId,
  };
}

/** Advances the queue of `issue`. Returns true if a run became `running` and must be started. */
export function claimRun(state, issue) {
  cancelObsoleteWork(issue);
  trimHistory(issue);
  if (getRunningRun(issue) || getSuppressionReason(state, issue)) return false;
  const run = getUnfinishedRun(issue) ?? enqueueRun(issue);
  if (!run || run.scheduledAt > Date.now()) return false;
  if (isUserWake({ reason: run.contextSnapshot.wakeReason })) issue.recoveryAction = null;
  else if (isWaiting(issue)) return false;
  else issue.noProgressCount++;

  run.status = "running";
  run.startedAt = Date.now();
  run.agentId = getResponsibleAgent(issue);
  if (issue.status === "todo" || issue.status === "blocked") issue.status = "in_progress";
  const agent = findById(state.agents, run.agentId);
  if (agent?.budget) agent.budget--;
  return true;
}

/** Expires the due waits of `issue`, and adds a recovery wake if it is stranded. */
export function reconcileIssue(state, issue) {
  const dueWaits = issue.waits.filter(({ dueAt }) => dueAt && dueAt <= Date.now());
  issue.waits = issue.waits.filter((wait) => !dueWaits.includes(wait));
  if (dueWaits.length > 0 && getPendingWakes(issue).length === 0) addWake(issue, "monitor_due");

  if (!issue.assignee || !expectsWork(issue)) return;
  if (getUnfinishedRun(issue) || getPendingWakes(issue).length > 0) return;
  const suppressionReason = getSuppressionReason(state, issue);
  if (suppressionReason) return recordEvent(issue, "suppressed", suppressionReason);
  if (isWaiting(issue) || (issue.status === "in_review" && issue.waits.length === 0)) return;
  if (state.issues.some((child) => child.parent === issue.id && !isClosed(child))) return;
  addWake(issue, RECOVERY_REASON);
}
