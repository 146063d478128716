// The agents' tools. Each mission has a journal, {reports, finalReport}. The journal of a passage
// is part of its pending record, so no report can be written after the archive. The journal of a
// one-time mission is stored under a key of its own.
import { buildRefusal, COMPLETED } from "./replies.mjs";

const MAX_STORED_REPORTS = 50;

const getJournalKey = (rootSession) => `mission:${rootSession}`;

/** Returns the handler of each tool command, by its `op`. */
export function createTools({ ports, withLock }) {
  const { call, readStatuses, loadDocument, saveDocument } = ports;

  async function findRootSession(session) {
    const [{ parent, claim }] = await readStatuses([session]);
    return parent ? findRootSession(parent) : { root: session, claim };
  }

  // Runs `task(journal, saveJournal, root)` under the journal's lock. The calling session alone
  // selects the journal, so no argument from the model can reach another mission.
  async function withJournal(session, task) {
    const { root, claim } = await findRootSession(session);
    const key = getJournalKey(root);
    return withLock(claim?.schedule ?? key, async () => {
      if (claim) {
        const doc = await loadDocument(claim.schedule);
        if (doc?.pending?.session !== root) return buildRefusal("not-found");
        return task(doc.pending, () => saveDocument(doc), root);
      }
      const journal = await call("store.get", { key });
      if (!journal) return buildRefusal("not-found");
      return task(journal, () => call("store.put", { key, value: journal }), root);
    });
  }

  async function attachMission({ session }) {
    const [{ parent, claim }] = await readStatuses([session]);
    if (parent || claim) return buildRefusal("invalid");
    const key = getJournalKey(session);
    return withLock(key, async () => {
      const existing = await call("store.get", { key });
      if (!existing) await call("store.put", { key, value: { reports: [], finalReport: null } });
      return COMPLETED;
    });
  }

  function submitReport({ session, call: callId, outcome, summary, final }) {
    return withJournal(session, async (journal, saveJournal, coordinator) => {
      if (journal.reports.some((report) => report.callId === callId)) return COMPLETED;
      if (final && outcome !== "blocked") {
        if (session !== coordinator) return buildRefusal("invalid");
        if (journal.finalReport) return buildRefusal("control-conflict");
        journal.finalReport = { outcome, summary };
      }
      journal.reports = [...journal.reports, { callId, summary }].slice(-MAX_STORED_REPORTS);
      await saveJournal();
      return COMPLETED;
    });
  }

  function inspectJournal({ session }) {
    return withJournal(session, ({ reports }) => {
      return { ...COMPLETED, reports: reports.map(({ summary }) => summary) };
    });
  }

  return { attach: attachMission, mission_report: submitReport, mission_inspect: inspectJournal };
}
