// A scheduler for the `recurring` profile, in one process. This file has the user's commands.
//
// A schedule is one document in the store. Every command and every wake holds the schedule's lock
// from its read of the document to its last effect. The document is never cached, because a write
// that reported an error may have been applied.
import { isValidClock, nextDue } from "./civil.mjs";
import {
  buildDocument,
  getAvailableActions,
  getDisplayedState,
  incrementRevision,
} from "./documents.mjs";
import { createJobs } from "./jobs.mjs";
import { createLocks } from "./locks.mjs";
import { reservePassage } from "./passages.mjs";
import { createPorts, onPortError } from "./ports.mjs";
import { createRecords, findRecord, getUnresolvedRecords, isSameRequest } from "./records.mjs";
import { buildRefusal, COMPLETED } from "./replies.mjs";
import { createTools } from "./tools.mjs";

const MAX_TITLE_LENGTH = 60;

/** Returns a scheduler for `serve`. `limits` and `hints` are the parameters of the `boot` input. */
export function createScheduler({ call, limits, hints }) {
  const ports = createPorts(call);
  const { loadDocument, saveDocument } = ports;
  const withLock = createLocks();
  const jobs = createJobs({ ports, limits, hints, withLock });
  const records = createRecords(limits);
  const tools = createTools({ ports, withLock });

  async function createSchedule(command) {
    const { schedule, request, title, clock, profiles } = command;
    const existing = await loadDocument(schedule);
    if (existing) {
      return existing.request === request ? COMPLETED : buildRefusal("control-conflict");
    }
    const profile = profiles.find(({ role }) => role === "coordinator")?.name;
    const isValidTitle = title && [...title].length <= MAX_TITLE_LENGTH;
    if (!isValidTitle || !isValidClock(clock) || !profile) return buildRefusal("invalid");
    await saveDocument(buildDocument(command, profile));
    return COMPLETED;
  }

  // Changes `doc` in memory as the accepted control requires.
  function applyControl(doc, { request, action }) {
    const observer = { role: "observer", lease: request };
    if (action === "play" || action === "resume") {
      doc.state = "running";
      doc.job = { role: "daily", lease: request };
      doc.pendingInterrupt = null;
      if (doc.pending) doc.pending.dispatchBlocked = false;
    } else if (action === "pause" || action === "stop") {
      doc.state = action === "pause" ? "paused" : "stopped";
      doc.job = action === "stop" && doc.pending ? observer : null;
      doc.pendingInterrupt = doc.pending && { request, session: doc.pending.session };
      if (doc.pending) doc.pending.dispatchBlocked = true;
    } else {
      if (action === "run-now") reservePassage(doc, { trigger: "manual", request });
      if (!jobs.getLiveRole(doc)) doc.job = observer;
    }
    incrementRevision(doc);
  }

  // Interrupts the coordinator if the Pause or Stop `request` has yet to do so. Only success here
  // or a later control clears `pendingInterrupt`. An archive does not.
  async function completeInterrupt(doc, request) {
    if (doc.pendingInterrupt?.request !== request) return COMPLETED;
    const { session } = doc.pendingInterrupt;
    doc.pendingInterrupt = null;
    return call("session.interrupt", { session })
      .then(() => saveDocument(doc))
      .then(() => COMPLETED, onPortError({ outcome: "partial" }));
  }

  // A repeat of a recorded request does only what its first attempt left undone.
  function repeatControl(doc, record, command) {
    const { request } = command;
    if (!isSameRequest(record, command)) return buildRefusal("control-conflict");
    const isPartialStop = doc.pendingInterrupt?.request === request && doc.job?.lease === request;
    if (isPartialStop) jobs.startJob(doc.id, request);
    return completeInterrupt(doc, request);
  }

  async function handleControl(command) {
    const { schedule, request, action, expectedRevision } = command;
    const doc = await loadDocument(schedule);
    if (!doc) return buildRefusal("not-found");
    const record = findRecord(doc, command);
    if (record) return repeatControl(doc, record, command);
    if (expectedRevision !== doc.revision) return buildRefusal("revision-conflict");
    const availableActions = getAvailableActions(doc, jobs.getLiveRole(doc));
    if (!availableActions.includes(action)) return buildRefusal("control-conflict");
    // The proof is checked last, because nothing is awaited between here and the write.
    if (records.isExpired(command)) return buildRefusal("control-conflict");

    applyControl(doc, command);
    records.addRecord(doc, command);
    // The Job starts before the write, which may be applied and still report an error. Its first
    // wake waits for the lock that this command holds.
    if (doc.job) jobs.startJob(schedule, doc.job.lease);
    await saveDocument(doc);
    if (!doc.job) jobs.endJob(schedule);
    return completeInterrupt(doc, request);
  }

  async function readRequestStatus(query) {
    const doc = await loadDocument(query.schedule);
    if (!doc) return buildRefusal("not-found");
    // A Job can end without a new revision, and a schedule with no Job accepts the most controls.
    const possibleActions = getAvailableActions(doc, null);
    return { ...COMPLETED, fate: records.getRequestStatus(doc, query, possibleActions) };
  }

  function getPendingStatus(doc) {
    if (!jobs.getLiveRole(doc)) return { status: "uncertain", reason: "not-observed" };
    if (doc.pending.admitted) return { status: "running" };
    if (jobs.getJobState(doc.id).failureCount === 0) return { status: "starting" };
    return { status: "uncertain", reason: "admission-failing" };
  }

  async function readSnapshot({ schedule }) {
    const reads = [loadDocument(schedule), ports.loadLastError(schedule)];
    const [doc, lastError] = await Promise.all(reads);
    if (!doc) return buildRefusal("not-found");
    const { id, title, clock, revision, history } = doc;
    const jobRole = jobs.getLiveRole(doc);
    const state = getDisplayedState(doc, jobRole);
    const snapshot = { id, title, clock, revision, state, history, lastError };
    snapshot.actions = getAvailableActions(doc, jobRole);
    snapshot.unresolved = getUnresolvedRecords(doc).map(({ revision, ...request }) => request);
    snapshot.latestResult = history.at(-1);
    if (state === "running") snapshot.nextDueAt = nextDue(clock, Date.now());
    if (state === "interrupted") {
      snapshot.interruptionReason = jobs.getJobState(id).endedFatally ? "error" : "restart";
    }
    if (doc.pending) {
      const { passage, session, message, origin } = doc.pending;
      snapshot.pending = { passage, session, message, ...origin, ...getPendingStatus(doc) };
    }
    return { ...COMPLETED, snapshot };
  }

  const userHandlers = {
    create: createSchedule,
    control: handleControl,
    snapshot: readSnapshot,
    status: readRequestStatus,
  };

  async function dispatchCommand(command) {
    if (Object.hasOwn(tools, command.op)) return tools[command.op](command);
    // This refuses the op `tool` whatever name it carries, because no control is a tool.
    if (!Object.hasOwn(userHandlers, command.op)) return buildRefusal("invalid");
    return withLock(command.schedule, () => userHandlers[command.op](command));
  }

  return {
    hint: jobs.handleHint,
    command: (command) => dispatchCommand(command).catch(onPortError({ outcome: "unknown" })),
  };
}
