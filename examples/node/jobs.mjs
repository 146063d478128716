// A Job is the loop that wakes for one schedule: a `daily` Job starts and settles passages, and an
// `observer` only settles the pending one. Here a Job is a chain of timers.
//
// The document names its Job by a lease, which is the ID of the request that started it, and only
// the process that handled that request holds the lease. A Job is live while both agree. So a
// restart ends every Job, and a control whose write failed has a Job exactly if the write applied.
import { latestDue, nextDue } from "./civil.mjs";
import { incrementRevision } from "./documents.mjs";
import { createPassages, reservePassage } from "./passages.mjs";
import { isPortError, onPortError } from "./ports.mjs";

const MAX_SLEEP_MS = 3_600_000;
const HINT_DEBOUNCE_MS = 3000;
const POLL_DELAYS_MS = [30_000, 120_000, 300_000];
const RETRY_DELAYS_MS = [...POLL_DELAYS_MS, 900_000, MAX_SLEEP_MS];

const getBackoffMs = (delaysMs, attemptIndex) =>
  delaysMs[Math.min(attemptIndex, delaysMs.length - 1)];

const buildJobState = (scheduleId) => ({
  scheduleId,
  leases: new Set(),
  clock: null, // the schedule's clock, if the Job is a daily one
  dueCheckedAt: 0, // when a wake last looked for a due day
  hasPendingPassage: false,
  pollCount: 0,
  failureCount: 0, // consecutive failed wakes
  endedFatally: false,
  lastErrorCleared: false,
  sleepTimer: null,
  hintTimer: null,
});

/** Returns the Jobs of one process. `hints` says whether the runtime sends hints. */
export function createJobs({ ports, limits, hints, withLock }) {
  const { startPassage, settlePassage } = createPassages({ ports, limits });
  const jobStates = new Map();

  /** Returns what this process knows about the Job of `scheduleId`. */
  const getJobState = (scheduleId) => jobStates.getOrInsertComputed(scheduleId, buildJobState);

  /** Returns the role of the live Job of `doc`, or null if it has none. */
  const getLiveRole = (doc) =>
    getJobState(doc.id).leases.has(doc.job?.lease) ? doc.job.role : null;

  async function startDuePassage(job, doc) {
    const due = latestDue(doc.clock, job.dueCheckedAt);
    const isNewDay = due.day > doc.lastDay && due.at >= doc.createdAt;
    if (!isNewDay) return;
    reservePassage(doc, { trigger: "daily", day: due.day });
    doc.lastDay = due.day;
    incrementRevision(doc);
    job.hasPendingPassage = true;
    job.pollCount = 0;
    await ports.saveDocument(doc);
    await startPassage(doc);
  }

  // Does the work that is due. Resolves to the time to sleep in ms, or to null if the Job is over.
  async function advanceSchedule(job) {
    const doc = await ports.loadDocument(job.scheduleId);
    const role = getLiveRole(doc);
    job.leases = new Set(role ? [doc.job.lease] : []);
    if (!role) return null;
    job.clock = role === "daily" ? doc.clock : null;
    job.hasPendingPassage = Boolean(doc.pending);
    if (doc.pending && !doc.pending.admitted) await startPassage(doc);
    if (doc.pending) await settlePassage(doc);
    job.dueCheckedAt = Date.now();
    if (role === "daily" && !doc.pending) await startDuePassage(job, doc);
    job.hasPendingPassage = Boolean(doc.pending);
    if (!doc.pending) return role === "daily" ? MAX_SLEEP_MS : null;
    return hints ? MAX_SLEEP_MS : getBackoffMs(POLL_DELAYS_MS, job.pollCount++);
  }

  async function clearLastError(job) {
    if (job.lastErrorCleared) return;
    const deletion = ports.deleteLastError(job.scheduleId);
    job.lastErrorCleared = await deletion.then(() => true, onPortError(false));
  }

  // Resolves to the time to sleep before the retry in ms, or to null if `error` is fatal.
  async function recordFailedWake(job, error) {
    job.lastErrorCleared = false;
    job.endedFatally = error.code === "gone";
    const sleepMs = job.endedFatally ? null : getBackoffMs(RETRY_DELAYS_MS, job.failureCount++);
    const lastError = { code: error.code, at: Date.now() };
    await ports.saveLastError(job.scheduleId, lastError).catch(onPortError());
    return sleepMs;
  }

  async function handleWake(job) {
    if (job.leases.size === 0) return;
    clearTimeout(job.sleepTimer);
    job.dueCheckedAt = Date.now();
    let sleepMs;
    try {
      sleepMs = await advanceSchedule(job);
      job.failureCount = 0;
      await clearLastError(job);
    } catch (error) {
      if (!isPortError(error)) throw error;
      sleepMs = await recordFailedWake(job, error);
    }
    if (sleepMs === null) return endJob(job.scheduleId);
    // Counted from `dueCheckedAt`, so that a day which became due during this wake is not missed.
    if (job.clock) sleepMs = Math.min(sleepMs, nextDue(job.clock, job.dueCheckedAt) - Date.now());
    job.sleepTimer = setTimeout(queueWake, Math.max(sleepMs, 0), job);
  }

  // It is async so that a bug becomes an unhandled rejection, which ends the process.
  const queueWake = async (job) => withLock(job.scheduleId, () => handleWake(job));

  /** Takes `lease` for the Job of `scheduleId`, and queues a wake behind the schedule's lock. */
  function startJob(scheduleId, lease) {
    const job = getJobState(scheduleId);
    job.leases.add(lease);
    Object.assign(job, { pollCount: 0, failureCount: 0, endedFatally: false });
    queueWake(job);
  }

  /** Cancels the timers of the Job of `scheduleId`, and drops its leases. */
  function endJob(scheduleId) {
    const job = getJobState(scheduleId);
    clearTimeout(job.sleepTimer);
    clearTimeout(job.hintTimer);
    job.leases.clear();
    Object.assign(job, { hintTimer: null, hasPendingPassage: false });
  }

  /** Wakes every Job with a pending passage. To find the hint's schedule, a read could fail. */
  function handleHint() {
    for (const job of jobStates.values()) {
      if (!job.hasPendingPassage) continue;
      job.hintTimer ??= setTimeout(() => {
        job.hintTimer = null;
        queueWake(job);
      }, HINT_DEBOUNCE_MS);
    }
  }

  return { getJobState, getLiveRole, startJob, endJob, handleHint };
}
