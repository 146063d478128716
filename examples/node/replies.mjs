// The replies that every kind of command shares.
export const COMPLETED = { outcome: "completed" };
export const buildRefusal = (reason) => ({ outcome: "refused", reason });
