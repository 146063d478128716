// The store has no compare-and-set, so every read-modify-write runs under an in-process mutex.

/** Returns `withLock(key, task)`, which runs `task` once every earlier task of `key` has ended. */
export function createLocks() {
  const queueTails = new Map(); // key -> promise of the last queued task

  return function withLock(key, task) {
    const previousTask = queueTails.get(key) ?? Promise.resolve();
    const result = previousTask.then(task);
    queueTails.set(key, result.catch(() => {}));
    return result;
  };
}
