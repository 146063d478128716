// Runs exported vectors on an adapter, with no Python:
//   node run.mjs vectors.json [RULE...] -- node adapter.mjs
// List the implementation-deconformsd rules on which you differ, to skip the scenarios that reach them.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

const separatorIndex = process.argv.indexOf("--");
const [file, ...differences] = process.argv.slice(2, separatorIndex);
const [program, ...options] = process.argv.slice(separatorIndex + 1);
const vectors = JSON.parse(readFileSync(file, "utf8"));
if (vectors.onceward_vectors !== 1) throw new Error(`${file} does not hold vectors of format 1`);

/** Starts the adapter, and returns an object that calls it, counts its runs and kills it. */
async function launchAdapter() {
  const child = spawn(program, options, { stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const send = (message) => child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const adapter = { runCount: 0, kill: () => child.kill("SIGKILL") && once(child, "exit") };
  let id = 0;
  adapter.call = async (method, params) => {
    send({ id: ++id, method, params });
    for (;;) {
      const timeout = setTimeout(() => child.kill("SIGKILL"), 10_000);
      const { done, value } = await lines.next();
      clearTimeout(timeout);
      if (done) throw new Error(`${method}: the adapter exited, or was silent for 10 seconds`);
      const message = JSON.parse(value);
      if (message.error) throw new Error(`${method}: ${message.error.message}`);
      if (!message.method) return message.result;
      if (message.method === "run.start") adapter.runCount++;
      send({ id: message.id, result: null });
    }
  };
  adapter.hello = await adapter.call("hello", { protocol: 1 });
  return adapter;
}

/** Returns a message if `adapter` answers one civil-time case wrongly, and otherwise null. */
async function checkCivilCase(adapter, { time, zone, after, at, kind, latest, then }) {
  const getNextDue = async (after) => (await adapter.call("clock.next", { time, zone, after })).at;
  const answer = await getNextDue(after);
  const conforms = kind === "gap" ? at <= answer && answer <= latest : [at, latest].includes(answer);
  if (!conforms) return `${time} ${zone} after ${after}: ${answer}, expected ${at}`;
  for (const later of then ? [answer, Math.max(answer, latest - 60_000)] : []) {
    const next = await getNextDue(later);
    if (next !== then) return `${time} ${zone} after ${later}: ${next}, expected ${then}`;
  }
  return null;
}

/** Returns a message if a new adapter departs from `timeline`, and otherwise null. */
async function checkSchedulerScenario({ id, timeline, story: trace }) {
  const directory = mkdtempSync(join(tmpdir(), "vectors-"));
  let adapter = null;
  try {
    for (const { method, params, runs } of timeline) {
      if (method === "kill") {
        await adapter.kill();
        continue;
      }
      if (method === "scheduler.open") adapter = await launchAdapter();
      await adapter.call(method, method === "scheduler.open" ? { ...params, folder: directory } : params);
      await adapter.call("scheduler.tick", { now: params.now }); // A run may start just after.
      if (runs && adapter.runCount !== runs.length) {
        const when = new Date(params.now).toISOString();
        return [`${id}: ${adapter.runCount} runs at ${when}, expected ${runs.length}`, ...trace].join("\n  ");
      }
      if (runs) adapter.runCount = 0;
    }
    return null;
  } finally {
    await adapter?.kill();
    rmSync(directory, { recursive: true });
  }
}

const first = await launchAdapter();
const { profiles, features } = first.hello;
const results = [];
if (profiles.includes("clock")) {
  for (const each of vectors.civil) results.push(await checkCivilCase(first, each));
}
await first.kill();
for (const each of profiles.includes("scheduler") ? vectors.scenarios : []) {
  const pauses = each.timeline.some(({ method }) => method === "scheduler.resume");
  const applies = !each.choices.some((id) => differences.includes(id)) && (!pauses || features?.includes("pause"));
  if (each.profile === "scheduler" && applies) results.push(await checkSchedulerScenario(each));
}
const failures = results.filter(Boolean);
console.log([...failures.slice(0, 10), `${results.length} vectors, ${failures.length} failed`].join("\n"));
process.exitCode = failures.length || !results.length ? 1 : 0;
