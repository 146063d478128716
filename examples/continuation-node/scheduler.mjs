// All of the I/O: the store, the agents' processes and the tick.
// The whole state is one document, so each change is one transaction. That suits a small team.
import { CommandRefusedError, HANDLERS } from "./commands.mjs";
import { PortError } from "./lockstep.mjs";
import { HOUR_MS, RECOVERY_LIMIT, claimRun, endRun, getRunningRun, reconcileIssue } from "./queue.mjs";

const STATE_KEY = "state";
const DEFAULT_INTERVAL_MS = 30_000;
const MIN_INTERVAL_MS = 10_000;
const RUN_TIMEOUT_MS = HOUR_MS;

const createEmptyState = () => ({ issues: [], agents: [] });

function ignorePortError(error) {
  if (!(error instanceof PortError)) throw error;
}

/** Boots a scheduler that does its I/O through `call`, and returns its command handler. */
export function createScheduler({ call, env, secrets }) {
  const startingRunIds = new Set(); // Runs whose `run.start` call is still open.
  const readState = async () => (await call("store.get", { key: STATE_KEY })) ?? createEmptyState();

  /** Commits `change(state)` together with the runs that it lets start, and then starts them. */
  async function updateState(change) {
    const [stored] = await call("store.begin", { keys: [STATE_KEY] });
    const state = stored ?? createEmptyState();
    const originalJson = JSON.stringify(state);
    let result;
    try {
      result = change(state);
    } catch (error) {
      await call("store.commit", { writes: [] }).catch(ignorePortError);
      throw error;
    }
    const claimedIssues = state.issues.filter((issue) => claimRun(state, issue));
    const writes = JSON.stringify(state) === originalJson ? [] : [{ key: STATE_KEY, value: state }];
    await call("store.commit", { writes });
    claimedIssues.forEach(startRun);
    return result;
  }

  /** Starts the process of the running run of `issue`. If that fails, a tick reaps the orphan. */
  async function startRun(issue) {
    const { id: run, agentId, contextSnapshot } = getRunningRun(issue);
    const fields = { run, issue: issue.id, agentId, contextSnapshot, prompt: buildPrompt(issue) };
    startingRunIds.add(run);
    await call("run.start", fields).catch(ignorePortError);
    startingRunIds.delete(run);
  }

  // YOUR CODE: what your agents are told. The policies are in queue.mjs and commands.mjs.
  function buildPrompt({ title, description, comments, handoff }) {
    const sections = [title, description, ...comments.map(({ text }) => text), handoff ?? ""];
    const longestFirst = secrets.toSorted((left, right) => right.length - left.length);
    const redactSecret = (text, secret) => text.replaceAll(secret, "[redacted]");
    return longestFirst.reduce(redactSecret, sections.join("\n\n"));
  }

  /** Stops `run` if it is lost, hung or being cancelled, and then returns `[id, status]`. */
  async function stopIfOver(run) {
    if (startingRunIds.has(run.id)) return;
    const [isAlive] = await call("run.alive", { runs: [run.id] }); // null means unknown.
    const isHung = Date.now() - run.startedAt >= RUN_TIMEOUT_MS;
    if (isAlive !== false && !isHung && !run.cancelRequested) return;
    // Stop it even if it is not alive: a delayed `run.start` may still arrive.
    await call("run.stop", { run: run.id });
    return [run.id, isHung && isAlive !== false ? "timed_out" : "interrupted"];
  }

  async function runTick() {
    const runningRuns = (await readState()).issues.map(getRunningRun).filter(Boolean);
    const stops = await Promise.all(runningRuns.map((run) => stopIfOver(run).catch(ignorePortError)));
    const statusByStoppedRunId = new Map(stops.filter(Boolean));
    await updateState((state) => {
      for (const issue of state.issues) {
        const run = getRunningRun(issue);
        if (statusByStoppedRunId.has(run?.id)) endRun(issue, run, statusByStoppedRunId.get(run.id));
        reconcileIssue(state, issue);
      }
    });
  }

  function tickPeriodically() {
    const intervalMs = Number(env.HEARTBEAT_SCHEDULER_INTERVAL_MS || DEFAULT_INTERVAL_MS);
    setTimeout(tickPeriodically, Math.max(MIN_INTERVAL_MS, intervalMs));
    runTick().catch(ignorePortError);
  }

  async function executeCommand(command) {
    if (command.op === "snapshot") return { snapshot: buildSnapshot(await readState(), command.issues) };
    // A handler that must stop a process returns the rest of its work.
    const remainingWork = await updateState((state) => HANDLERS[command.op](state, command));
    if (remainingWork) {
      await call("run.stop", { run: remainingWork.runToStop });
      await updateState(remainingWork.afterStop);
    }
  }

  if (env.HEARTBEAT_SCHEDULER_ENABLED !== "false") tickPeriodically();
  return {
    async command(command) {
      try {
        return { outcome: "completed", ...(await executeCommand(command)) };
      } catch (error) {
        if (error instanceof CommandRefusedError) return { outcome: "refused", reason: error.message };
        ignorePortError(error);
        return { outcome: "unknown" };
      }
    },
  };
}

/** Returns the protocol's view of the agents, and of the issues that `issueIds` names. */
function buildSnapshot({ issues, agents }, issueIds) {
  const buildIssueRecord = (issue) => {
    const { id, assignee, status, paused, recoveryAction, waits, runs, wakes, events } = issue;
    const executionRunId = getRunningRun(issue)?.id;
    return { id, assignee, status, paused, executionRunId, recoveryAction, waits, runs, wakes, events };
  };
  const issueRecords = issues.filter(({ id }) => issueIds.includes(id)).map(buildIssueRecord);
  return { issues: issueRecords, agents, recoveryLimit: RECOVERY_LIMIT };
}
