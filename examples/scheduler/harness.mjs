// The protocol side of a Node adapter for the `scheduler` profile. Copy it beside your adapter.
//
//   import { run, serve } from "./harness.mjs"; // First, so that your modules see the fake clock.
//   serve("mine", {
//     open({ folder, time, zone, first }) {},   // Start the scheduler. The job's body awaits run().
//     tick() {},                                // Call what your timer calls.
//     pause() {},                               // Optional, together with resume.
//     add({ job, time, zone }) {},              // With the feature "several-jobs".
//   });
//
// Importing this module fakes Date.now() and new Date(), and reserves stdout for the protocol:
// all other output goes to stderr. Timers stay real, so do not start your own.
//
// Requests go in both directions. onceward sends `scheduler.*` requests, each of which sets the
// clock and calls one method of the adapter. The job's body sends `run.start` and `run.end`.
// onceward simulates a long run by delaying its response to `run.start`; such a run is "held".
import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setImmediate, setTimeout } from "node:timers/promises";

let nowMs = Date.now();
Date.now = () => nowMs;
globalThis.Date = new Proxy(Date, {
  construct: (RealDate, args, newTarget) =>
    Reflect.construct(RealDate, args.length ? args : [nowMs], newTarget),
  apply: (RealDate) => new RealDate(nowMs).toString(),
});

const writeStdout = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);
const sendMessage = (message) => writeStdout(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);

// `run.*` requests that have no response yet, by ID: {method, schedulerRequest, resolve}.
const pendingRunRequests = new Map();
// `scheduler.*` requests whose adapter method has not returned.
const activeSchedulerRequests = new Set();
const currentSchedulerRequest = new AsyncLocalStorage();

/** The failure of a job's body, which onceward asks for under the feature "run-failure". */
export class RunFailedError extends Error {}

/**
 * Handle requests with the methods of `adapter` until stdin closes. `name` appears in reports.
 * `features` lists optional features such as "two-processes"; "pause" is detected.
 *
 * A method's promise is awaited, unless the method has started a run that onceward holds. In that
 * case the next tick arrives concurrently, as it would from setInterval. If your scheduler starts
 * or records runs asynchronously, return a promise that covers that work.
 */
export function serve(name, adapter, features = []) {
  const allFeatures = new Set(adapter.pause ? ["pause", ...features] : features);
  const helloResult = { name, profiles: ["scheduler"], features: [...allFeatures] };
  let queue = Promise.resolve();
  createInterface({ input: process.stdin })
    .on("line", (line) => {
      const message = JSON.parse(line);
      if (message.method === "hello") {
        sendMessage({ id: message.id, result: helloResult });
      } else if (message.method) {
        queue = queue.then(() => handleSchedulerRequest(adapter, message));
      } else {
        pendingRunRequests.get(message.id).resolve(message.result);
        pendingRunRequests.delete(message.id);
      }
    })
    .on("close", () => process.exit(0)); // The scheduler's own handles would keep it alive.
}

/**
 * The job's body. The promise stays pending for as long as onceward holds the run.
 *
 * Pass the scheduler's own ID for the run as `id`, and the run's due instant (a Date or Unix
 * milliseconds) as `scheduledFor`, if the scheduler has them. Pass the name of an added job as `job`.
 */
export async function run(id, scheduledFor, job) {
  const params = { run: String(id ?? randomUUID()), job };
  await sendRunRequest("run.start", { ...params, scheduledFor: scheduledFor && Number(scheduledFor) });
  const result = await sendRunRequest("run.end", params);
  if (result?.failed) throw new RunFailedError(`onceward failed the run ${params.run}`);
}

function sendRunRequest(method, params) {
  const id = randomUUID();
  const { promise, resolve } = Promise.withResolvers();
  pendingRunRequests.set(id, { method, schedulerRequest: currentSchedulerRequest.getStore(), resolve });
  sendMessage({ id, method, params });
  return promise;
}

async function handleSchedulerRequest(adapter, request) {
  const { id, method, params } = request;
  const handlerName = method.match(/^scheduler\.(open|add|tick|pause|resume)$/)?.[1];
  if (!adapter[handlerName]) {
    return sendMessage({ id, error: { code: -32601, message: `no method ${method}` } });
  }
  nowMs = params.now;
  activeSchedulerRequests.add(request);
  currentSchedulerRequest
    .run(request, async () => adapter[handlerName](params))
    .catch((error) => error instanceof RunFailedError || exitWithError(error))
    .then(() => activeSchedulerRequests.delete(request));
  await setImmediate();
  while (!isQuiescent()) await setTimeout(1);
  sendMessage({ id, result: null });
}

/** Whether all remaining work waits for a response to `run.start`, which may take a simulated day. */
function isQuiescent() {
  const runRequests = [...pendingRunRequests.values()];
  const waitsForRun = (request) => runRequests.some((each) => each.schedulerRequest === request);
  return (
    runRequests.every((request) => request.method === "run.start") &&
    activeSchedulerRequests.values().every(waitsForRun)
  );
}

/** The request may already have its response, so exit: onceward reports stderr in either case. */
function exitWithError(error) {
  console.error(error);
  process.exit(1);
}
