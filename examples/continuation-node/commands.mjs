// The command handlers, and the status arbiter that decides what a run's result means.
// They do no I/O: each mutates the stored `state` inside a transaction.
import { HOUR_MS, addWake, endRun, findById, getPendingWakes, isClosed, isInactive } from "./queue.mjs";

/** Aborts the command's transaction. The message becomes the reply's `reason`. */
export class CommandRefusedError extends Error {}

/** Returns the element of `items` with `id`, or refuses the command. */
function requireById(items, id) {
  const item = findById(items, id);
  if (!item) throw new CommandRefusedError("not-found");
  return item;
}

/** Turns `change(issue, command)` into a handler that looks up the command's issue. */
const withIssue = (change) => (state, command) =>
  change(requireById(state.issues, command.issue), command);

/** A person's input ends an escalation and resets the count of runs without progress. */
function applyUserInput(issue) {
  issue.recoveryAction = null;
  issue.noProgressCount = 0;
}

function setStatus(issue, status) {
  issue.status = status;
  if (isClosed(issue)) issue.waits = [];
}

export const HANDLERS = {
  "issue.create"(state, { issue: id, title, description, assignee, status, risk, parent }) {
    if (findById(state.issues, id)) return;
    if (parent) requireById(state.issues, parent).noProgressCount = 0;
    const issue = {
      ...{ id, title, description, assignee, status: status ?? "todo", risk, parent },
      ...{ waits: [], runs: [], wakes: [], events: [], comments: [], products: [], spentKeys: [] },
      lastSerial: 0, // Numbers the issue's runs and wakes.
      noProgressCount: 0, // Automatic runs since the last progress or person's input.
    };
    state.issues.push(issue);
    addWake(issue, "issue_assigned");
  },

  "issue.assign": withIssue((issue, { assignee }) => {
    issue.assignee = assignee;
    applyUserInput(issue);
    addWake(issue, "issue_assigned");
  }),

  "issue.move": withIssue((issue, { status }) => {
    setStatus(issue, status);
    applyUserInput(issue);
    if (status === "todo" || status === "in_progress") addWake(issue, "issue_assigned");
  }),

  "issue.comment": withIssue((issue, { comment, text, run }) => {
    if (findById(issue.comments, comment)) return;
    issue.comments.push({ id: comment, text });
    if (run) return; // The agent's own comment is neither an input nor progress.
    applyUserInput(issue);
    addWake(issue, "issue_commented", { commentId: comment });
  }),

  "issue.wake": withIssue((issue, { idempotencyKey }) => {
    if (addWake(issue, "wake_requested", { idempotencyKey })) applyUserInput(issue);
  }),

  "issue.pause": withIssue((issue, { paused }) => {
    issue.paused = paused;
  }),

  "issue.product": withIssue((issue, { product }) => {
    if (issue.products.includes(product)) return;
    issue.products.push(product);
    issue.noProgressCount = 0;
  }),

  "wait.open": withIssue((issue, { wait }) => {
    if (isClosed(issue) || findById(issue.waits, wait.id)) throw new CommandRefusedError("conflict");
    issue.waits.push(wait);
  }),

  "wait.resolve": withIssue((issue, { wait }) => {
    const resolvedWait = requireById(issue.waits, wait);
    issue.waits = issue.waits.filter((other) => other !== resolvedWait);
    applyUserInput(issue);
    addWake(issue, "wait_resolved");
  }),

  "agent.set"(state, { agent: id, invokable = true, budget }) {
    state.agents = [...state.agents.filter((agent) => agent.id !== id), { id, invokable, budget }];
  },

  // The request is stored before the process is stopped, so that a tick can complete it.
  "run.cancel": withIssue((issue, command) => {
    const run = requireById(issue.runs, command.run);
    if (run.finishedAt) throw new CommandRefusedError("conflict");
    run.cancelRequested = true;
    if (run.status !== "running") return endRun(issue, run, "cancelled");
    const recordStop = withIssue((currentIssue) => {
      const stoppedRun = findById(currentIssue.runs, run.id);
      if (stoppedRun?.status === "running") endRun(currentIssue, stoppedRun, "cancelled");
    });
    return { runToStop: run.id, afterStop: (state) => recordStop(state, command) };
  }),

  "run.finish": withIssue((issue, { run: id, report, error, resetAt }) => {
    const run = requireById(issue.runs, id);
    if (run.status !== "running") throw new CommandRefusedError("conflict");
    endRun(issue, run, error ? "failed" : "succeeded");
    if (run.cancelRequested) return;
    if (error) {
      run.errorCode = error;
      if (error === "quota" && !isClosed(issue)) {
        issue.waits.push({ id: `${id}/quota`, kind: "quota", dueAt: resetAt ?? Date.now() + HOUR_MS });
      }
      addWake(issue, "retry_failed_run");
      return;
    }
    if (run.agentId === issue.assignee && !isInactive(issue)) decideStatus(issue, report);
    if (report) {
      run.resultJson = { authoritativeDecision: issue.status, issueStatusAfter: issue.status };
    }
  }),
};

/** The status arbiter: applies the `report` of a run that succeeded to `issue`. */
function decideStatus(issue, report) {
  const hasWait = (...kinds) => issue.waits.some(({ kind }) => kinds.includes(kind));
  if (report?.status === "yielded") {
    const { kind, summary, idempotencyKey } = report.continuation;
    const reason = kind === "monitor" ? "monitor_due" : "issue_status_changed";
    addWake(issue, reason, { idempotencyKey, summary });
    issue.status = "in_progress";
    issue.handoff = summary;
  } else if (hasWait("approval", "interaction", "stage")) {
    issue.status = "in_review";
  } else if (hasWait("blocker")) {
    issue.status = "blocked";
  } else if (report) {
    const citesProduct = report.evidence?.some((name) => issue.products.includes(name));
    const isAuthorized = issue.risk !== "governed" || citesProduct;
    // Differs from the implementation-defined rule `arbiter-order`: a claim does not close the
    // issue while a wake is pending, because the agent has not seen what a person asked for.
    const isAccepted = report.summary && isAuthorized && getPendingWakes(issue).length === 0;
    setStatus(issue, isAccepted ? "done" : "in_progress");
    if (!isAccepted) addWake(issue, "issue_status_changed");
  }
}
