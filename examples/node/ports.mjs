// The port calls that the scheduler's modules share, and how their errors are told from bugs.

/** Returns whether `error` comes from a port call. Any other error is a bug, and is not caught. */
export const isPortError = (error) => ["unavailable", "gone", "unknown"].includes(error.code);

/** Returns a rejection handler that replaces a port error by `fallback`, and rethrows any other. */
export const onPortError = (fallback) => (error) =>
  isPortError(error) ? fallback : Promise.reject(error);

/** Wraps `call(op, fields)` in one function for each read or write that has several users. */
export function createPorts(call) {
  // The runtime answers null for a session whose state it cannot read. That is never "empty".
  async function readKnownEntries(op, fields) {
    const entries = await call(op, fields);
    if (entries.includes(null)) {
      throw Object.assign(new Error(`${op} returned null for a session`), { code: "unknown" });
    }
    return entries;
  }

  return {
    call,
    loadDocument: (scheduleId) => call("store.get", { key: `plan:${scheduleId}` }),
    saveDocument: (doc) => call("store.put", { key: `plan:${doc.id}`, value: doc }),
    loadLastError: (scheduleId) => call("store.get", { key: `error:${scheduleId}` }),
    saveLastError: (scheduleId, value) => call("store.put", { key: `error:${scheduleId}`, value }),
    deleteLastError: (scheduleId) => call("store.delete", { key: `error:${scheduleId}` }),
    readStatuses: (sessions) => readKnownEntries("session.status", { sessions }),
    /** Resolves to the IDs in the list named `what` of all `sessions`, concatenated. */
    readList: async (what, sessions) =>
      (await readKnownEntries("session.list", { what, sessions })).flat(),
  };
}
