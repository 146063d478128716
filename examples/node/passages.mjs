// The life of a passage: it is reserved in the document, started in the runtime, and archived once
// its family of sessions is quiescent. Call every function here under the schedule's lock.
import { incrementRevision } from "./documents.mjs";

/**
 * Adds a pending passage to `doc`, with every ID that its start will use. The caller saves `doc`.
 * `origin` is {trigger: "daily", day} or {trigger: "manual", request}.
 */
export function reservePassage(doc, origin) {
  const passage = `${doc.id}~${doc.revision}`;
  doc.pending = {
    passage,
    session: `s~${passage}`,
    message: `m~${passage}`,
    origin,
    input: null, // {text, cursors}, stored before the first send
    admitted: false, // the runtime is known to have the start message
    dispatchBlocked: false, // Pause or Stop forbids sending the start message
    reports: [], // see tools.mjs
    finalReport: null,
  };
}

/** Returns `startPassage(doc)` and `settlePassage(doc)`, which act on the pending passage. */
export function createPassages({ ports, limits }) {
  const { call, saveDocument, readStatuses, readList } = ports;

  // One write adds the result, clears the pending passage and advances the cursors.
  async function archivePassage(doc, result) {
    const { passage, origin, input } = doc.pending;
    if (result.outcome === "completed") doc.cursors = input.cursors;
    doc.history = [...doc.history, { passage, ...origin, ...result }].slice(-limits.history);
    doc.pending = null;
    if (doc.job?.role === "observer") doc.job = null;
    incrementRevision(doc);
    await saveDocument(doc);
  }

  // The reads follow the order in which a message moves, so it cannot be missed between two.
  async function wasAdmitted({ session, message }) {
    if ((await readList("inbox", [session])).includes(message)) return true;
    if ((await readList("messages", [session])).includes(message)) return true;
    const [{ active, cut, endings }] = await readStatuses([session]);
    return active || cut || endings.length > 0;
  }

  // Resolves to null if a watched conversation is deleted or the text exceeds the limit.
  async function buildStartInput({ instructions, watches, cursors }) {
    const unprocessed = await Promise.all(
      watches.map((conversation, index) =>
        call("conversation.read", { conversation, after: cursors[index] }),
      ),
    );
    if (unprocessed.includes(null)) return null;
    const quotedMessages = unprocessed.flat().map((message) => `[untrusted] ${message.text}`);
    const text = [instructions, ...quotedMessages].join("\n");
    if (Buffer.byteLength(text) > limits.inputBytes) return null;
    const nextCursors = unprocessed.map((messages, index) => messages.at(-1)?.id ?? cursors[index]);
    return { text, cursors: nextCursors };
  }

  async function sendStartMessage({ id, pending, profile, taskMode, template }) {
    const { session, message, origin, input } = pending;
    const claim = { schedule: id, ...origin };
    const role = "coordinator";
    await call("session.create", { session, claim, role, profile, taskMode, template });
    await call("session.prompt", { session, message, text: input.text });
  }

  /** Sends the start message unless the runtime has it, or archives the passage as not started. */
  async function startPassage(doc) {
    const { pending } = doc;
    // The input is stored before any send, so without an input nothing can have been admitted.
    if (!pending.input || !(await wasAdmitted(pending))) {
      const input = !pending.dispatchBlocked && (pending.input ?? (await buildStartInput(doc)));
      if (!input) return archivePassage(doc, { outcome: "failed", reason: "not-started" });
      if (!pending.input) {
        pending.input = input;
        await saveDocument(doc);
      }
      await sendStartMessage(doc);
    }
    pending.admitted = true;
    await saveDocument(doc);
  }

  // Walks the family of `root` breadth first. Resolves to null if a session is active, or if the
  // family has more than `limits.family` sessions.
  async function readIdleFamily(root) {
    const family = { sessions: [], statuses: [] };
    for (let level = [root]; level.length > 0; ) {
      if (family.sessions.length + level.length > limits.family) return null;
      const reads = [readStatuses(level), readList("children", level)];
      const [statuses, children] = await Promise.all(reads);
      if (statuses.some((status) => status.active)) return null;
      family.sessions.push(...level);
      family.statuses.push(...statuses);
      level = children;
    }
    return family;
  }

  /** Archives the pending passage if its whole family is quiescent. */
  async function settlePassage(doc) {
    const { session, finalReport } = doc.pending;
    const family = await readIdleFamily(session);
    if (!family) return;
    const { sessions, statuses } = family;
    const queueReads = ["shells", "forms", "permissions"].map((what) => readList(what, sessions));
    if ((await Promise.all(queueReads)).flat().length > 0) return;
    // Inboxes are read after shells, because a shell that exits puts its result in an inbox.
    if ((await readList("inbox", sessions)).length > 0) return;
    // A message that left an inbox during those reads has started a turn, which this read detects.
    if (JSON.stringify(await readIdleFamily(session)) !== JSON.stringify(family)) return;
    return archivePassage(doc, finalReport ?? getResultWithoutReport(statuses));
  }

  return { startPassage, settlePassage };
}

function getResultWithoutReport(statuses) {
  const endings = statuses.flatMap((status) => status.endings);
  if (endings.includes("failed")) return { outcome: "failed" };
  const reason = statuses.some((status) => status.cut) ? "interrupted" : null;
  return { outcome: "ended-without-report", reason };
}
