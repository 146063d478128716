// Control records, which make requests idempotent and answer status reads. A request is `committed`
// if the document has its record, `rejected` if it provably never will, and otherwise `unknown`.

const PROOF_LIFETIME_MS = 30_000;
// Another process may have checked a proof just before it expired, and still be about to write.
const PROOF_GRACE_MS = 5000;

const isProofOlderThan = (ageMs, { issuedAt }) => issuedAt != null && Date.now() - issuedAt > ageMs;
const buildRejection = (reason) => ({ verdict: "rejected", reason });

/** Returns the record in `doc` that has the request ID of `command`, if there is one. */
export const findRecord = (doc, command) =>
  doc.controls.find((record) => record.request === command.request);

/** Returns whether `record` and `command` agree on the action and the expected revision. */
export const isSameRequest = (record, command) =>
  record.action === command.action && record.expectedRevision === command.expectedRevision;

/**
 * Returns the records whose effects are not known to be done. There are at most two: the latest
 * Pause or Stop, and the Run now whose passage is not yet admitted.
 */
export function getUnresolvedRecords({ controls, pendingInterrupt, pending }) {
  const requestIds = [pendingInterrupt?.request, !pending?.admitted && pending?.origin.request];
  return controls.filter(({ request }) => requestIds.includes(request));
}

/** Call every returned function under the schedule's lock, so that no write is in flight. */
export function createRecords(limits) {
  // Requests that were rejected for an expired proof, oldest first. They are remembered because a
  // clock rollback would make the proof fresh again.
  const retiredKeys = new Set();
  const getRequestKey = ({ schedule, request }) => JSON.stringify([schedule, request]);

  function retireRequest(query) {
    retiredKeys.add(getRequestKey(query));
    if (retiredKeys.size > limits.retired) retiredKeys.delete(retiredKeys.values().next().value);
  }

  /** Returns whether the proof of `command` has expired, or its request is retired. */
  const isExpired = (command) =>
    isProofOlderThan(PROOF_LIFETIME_MS, command) || retiredKeys.has(getRequestKey(command));

  /** Records a control in `doc`. If the table is full, evicts the oldest resolved record. */
  function addRecord(doc, { request, action, expectedRevision }) {
    if (doc.controls.length >= limits.controls) {
      const unresolved = getUnresolvedRecords(doc);
      const oldest = doc.controls.find((record) => !unresolved.includes(record));
      doc.controls = doc.controls.filter((record) => record !== oldest);
      doc.evictedControlRevision = Math.max(doc.evictedControlRevision, oldest.revision);
    }
    doc.controls.push({ request, action, expectedRevision, revision: doc.revision });
  }

  /** Answers `query`. `possibleActions` are the controls that this revision of `doc` may accept. */
  function getRequestStatus(doc, query, possibleActions) {
    const record = findRecord(doc, query);
    if (record) {
      if (!isSameRequest(record, query)) return { verdict: "unknown" };
      const complete = !getUnresolvedRecords(doc).includes(record);
      return { verdict: "committed", complete, recordedRevision: record.revision };
    }
    const { action, expectedRevision } = query;
    const mayBeEvicted = expectedRevision < doc.evictedControlRevision;
    if (!mayBeEvicted) {
      if (isProofOlderThan(PROOF_LIFETIME_MS + PROOF_GRACE_MS, query)) retireRequest(query);
      if (expectedRevision < doc.revision) return buildRejection("revision-conflict");
    }
    const isImpossible = expectedRevision === doc.revision && !possibleActions.includes(action);
    const isRetired = retiredKeys.has(getRequestKey(query));
    if (isImpossible || isRetired) return buildRejection("control-conflict");
    return { verdict: "unknown" };
  }

  return { isExpired, addRecord, getRequestStatus };
}
