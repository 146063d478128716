// The adapter's side of the lockstep protocol, so that a scheduler can be ordinary async code.
//
// The harness sends an input and waits for its answer. serve() hands the input to the scheduler,
// lets the microtask queue drain, and then answers with the port calls, timers and replies that
// the scheduler produced meanwhile. For this it replaces setTimeout, clearTimeout and Date, and
// takes over stdin and stdout. The scheduler must do no real I/O: the answer would not wait for it.
// Nor may it use setInterval, node:timers or Temporal.Now, which keep the real clock.
import { readSync, writeSync } from "node:fs";

const METHOD_NOT_FOUND = -32601;
const INVALID_PARAMS = -32602;

/** The error of a failed port call. `code` is `unavailable` or `gone`. */
export class PortError extends Error {
  constructor(code) {
    super(code);
    this.code = code;
  }
}

/**
 * Answers the harness until stdin closes.
 *
 * `hello` is the result of the `hello` request, to which the feature `batches` is added. `methods`
 * maps the names of synchronous methods, such as `clock.next`, to their functions.
 *
 * `boot({call, ...bootParams})` creates a scheduler, and must discard the state of the previous
 * one. If it keeps no state at module level, list the feature `instances` in `hello`: many
 * schedulers then run side by side, which is faster. `call(op, fields)` makes a port call, and
 * resolves to its value or rejects with a PortError. The scheduler has these functions:
 *
 * - `command(command)` resolves to the command's reply.
 * - `hint(session)`, with the feature `hints`, is told that a turn of `session` has ended.
 * - `runJob({schedule, role, signal, sleep})`, with the feature `jobs`, is the loop of a Job that
 *   `job.start` has started. The Job has exited when its promise resolves. `signal` is aborted when
 *   the Job is cancelled or replaced. `await sleep(delayMs, wakeSignal)` is the loop's sleep: it
 *   ends early if the optional `wakeSignal` is aborted, and rejects if `signal` is.
 */
export function serve({ hello, methods = {}, boot }) {
  const features = [...(hello.features ?? []), "batches"];
  const synchronousMethods = { hello: () => ({ ...hello, features }), ...methods };
  const instances = new Map(); // instance number -> Instance

  Date.now = () => current?.now ?? 0;
  globalThis.Date = new Proxy(Date, {
    construct: (RealDate, args, newTarget) =>
      Reflect.construct(RealDate, args.length ? args : [Date.now()], newTarget),
  });
  globalThis.setTimeout = (callback, delayMs = 0, ...args) =>
    current?.setTimer(() => callback(...args), delayMs);
  globalThis.clearTimeout = (timerId) => current?.cancelTimer(timerId);

  function deliverInput({ instance: instanceNumber = 0, method, params }) {
    if (method === "boot") {
      instances.get(instanceNumber)?.kill();
      instances.set(instanceNumber, new Instance(boot));
    }
    current = instances.get(instanceNumber);
    current.now = params.now;
    INPUT_HANDLERS[method](current, params);
  }

  // Resolves to the output for each of `inputs`, as JSON text. Node drains the microtask queue
  // after each immediate, so by the next one every task is blocked again.
  function runInputs(inputs) {
    const outputs = [];
    for (const input of inputs) {
      setImmediate(deliverInput, input);
      setImmediate(() => outputs.push(current.takeOutput()));
    }
    return new Promise((resolve) => setImmediate(resolve, outputs));
  }

  async function handleRequest({ id, method, params }) {
    if (method === "step") {
      return formatResponse(id, "result", `{"outputs":[${await runInputs(params.inputs)}]}`);
    }
    if (Object.hasOwn(INPUT_HANDLERS, method)) {
      const [output] = await runInputs([{ method, params }]);
      return formatResponse(id, "result", output);
    }
    if (!Object.hasOwn(synchronousMethods, method)) {
      return formatError(id, METHOD_NOT_FOUND, `unknown method ${method}`);
    }
    try {
      const result = synchronousMethods[method](params) ?? null;
      return formatResponse(id, "result", JSON.stringify(result));
    } catch (error) {
      return formatError(id, INVALID_PARAMS, error.message);
    }
  }

  async function handleBatch(requests) {
    const outputs = await runInputs(requests);
    return `[${requests.map(({ id }, index) => formatResponse(id, "result", outputs[index]))}]`;
  }

  async function handleLines() {
    for (let line; (line = readLine()) !== null; ) {
      const message = JSON.parse(line);
      writeLine(await (Array.isArray(message) ? handleBatch(message) : handleRequest(message)));
    }
  }

  handleLines();
}

let current; // The instance that received the latest input. Only its tasks may run.
let lastId = 0; // Of port calls and timers.

/** One scheduler, which `boot` creates, with its open port calls, timers and Jobs. */
class Instance {
  now = 0;
  openCalls = new Map(); // call ID -> {resolve, reject}
  timerCallbacks = new Map(); // timer ID -> function
  jobControllers = new Map(); // run ID -> AbortController
  #isKilled = false;
  #output = {}; // list name -> JSON text of its entries

  constructor(boot) {
    this.boot = boot;
  }

  // No result or timer reaches a killed instance, and what its tasks still do is dropped.
  kill() {
    this.#isKilled = true;
  }

  // The entry is serialized at once, because the caller may mutate it before the output is sent.
  addToOutput(listName, entry) {
    if (this.#isKilled) return;
    if (this !== current) throw new Error("a task ran during another instance's input");
    const earlier = this.#output[listName];
    this.#output[listName] = (earlier ? `${earlier},` : "") + JSON.stringify(entry);
  }

  takeOutput() {
    const lists = Object.entries(this.#output).map(([name, entries]) => `"${name}":[${entries}]`);
    this.#output = {};
    return `{${lists}}`;
  }

  call = (op, fields) => {
    const id = ++lastId;
    this.addToOutput("calls", { id, call: { op, ...fields } });
    return new Promise((resolve, reject) => this.openCalls.set(id, { resolve, reject }));
  };

  setTimer(callback, delayMs, run) {
    const id = ++lastId;
    this.timerCallbacks.set(id, callback);
    this.addToOutput("timers", { id, afterMs: Math.max(0, Math.ceil(delayMs)), run });
    return id;
  }

  cancelTimer(id) {
    if (this.timerCallbacks.delete(id)) this.addToOutput("cancelled", id);
  }

  async runJob({ run, schedule, role }) {
    const controller = new AbortController();
    const { signal } = controller;
    this.jobControllers.set(run, controller);
    const sleep = (delayMs, wakeSignal) => this.#sleepInJob(run, signal, delayMs, wakeSignal);
    try {
      await this.scheduler.runJob({ schedule, role, signal, sleep });
    } catch (error) {
      if (!signal.aborted || error !== signal.reason) throw error;
    }
    if (this.jobControllers.delete(run)) this.addToOutput("exited", run);
  }

  async #sleepInJob(run, stopSignal, delayMs, wakeSignal) {
    const signal = AbortSignal.any(wakeSignal ? [stopSignal, wakeSignal] : [stopSignal]);
    if (!signal.aborted) {
      const { promise, resolve } = Promise.withResolvers();
      const timerId = this.setTimer(resolve, delayMs, run);
      signal.addEventListener("abort", resolve);
      await promise;
      signal.removeEventListener("abort", resolve);
      this.cancelTimer(timerId);
    }
    stopSignal.throwIfAborted();
  }
}

const INPUT_HANDLERS = {
  boot(instance, params) {
    instance.scheduler = instance.boot({ call: instance.call, ...params });
  },
  async command(instance, { id, command }) {
    instance.addToOutput("done", { id, reply: await instance.scheduler.command(command) });
  },
  result(instance, { id, value, error }) {
    const { resolve, reject } = popEntry(instance.openCalls, id);
    if (error) reject(new PortError(error));
    else resolve(value ?? null);
  },
  timer: (instance, { id }) => popEntry(instance.timerCallbacks, id)(),
  hint: (instance, { session }) => instance.scheduler.hint(session),
  "job.run": (instance, params) => instance.runJob(params),
  "job.stop": (instance, { run }) => popEntry(instance.jobControllers, run)?.abort(),
};

function popEntry(map, key) {
  const value = map.get(key);
  map.delete(key);
  return value;
}

// The I/O is synchronous, because nothing may run between two inputs. Streams are slower too.
const readBuffer = Buffer.allocUnsafe(1 << 16);
const decoder = new TextDecoder();
let bufferedInput = "";

// Returns the next line of stdin, or null at the end of the input.
function readLine() {
  let newlineIndex;
  while ((newlineIndex = bufferedInput.indexOf("\n")) < 0) {
    const byteCount = retryWhileWouldBlock(() => readSync(0, readBuffer));
    if (byteCount === 0) return null;
    bufferedInput += decoder.decode(readBuffer.subarray(0, byteCount), { stream: true });
  }
  const line = bufferedInput.slice(0, newlineIndex);
  bufferedInput = bufferedInput.slice(newlineIndex + 1);
  return line;
}

function formatError(requestId, code, message) {
  return formatResponse(requestId, "error", JSON.stringify({ code, message }));
}

// `member` is "result" or "error", and `json` is its serialized value.
function formatResponse(requestId, member, json) {
  return `{"jsonrpc":"2.0","id":${JSON.stringify(requestId)},"${member}":${json}}`;
}

function writeLine(text) {
  const bytes = Buffer.from(`${text}\n`);
  for (let writtenCount = 0; writtenCount < bytes.length; ) {
    writtenCount += retryWhileWouldBlock(() => writeSync(1, bytes, writtenCount));
  }
}

// The parent process may have left a pipe in non-blocking mode.
function retryWhileWouldBlock(operation) {
  for (;;) {
    try {
      return operation();
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1); // Sleeps for 1 ms.
    }
  }
}
