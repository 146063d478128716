// onceward check -- node adapter.mjs
import { createInterface } from "node:readline";
import { getOffset, nextDue } from "./civil.mjs";

const methods = {
  hello: () => ({ name: "my-clock", profiles: ["clock"] }),

  // YOUR CODE: the first instant later than `after` at which a daily job for `time` ("HH:MM") in
  // `zone` is due. Instants are Unix milliseconds. Log to stderr: stdout is for the protocol.
  // To check cron expressions too, add `features: ["cron"]` to the result of `hello`. Half of the
  // requests then have `cron` instead of `time`.
  "clock.next": ({ time, zone, after }) => ({ at: nextDue({ time, zone }, after) }),

  // Lets onceward skip cases on which your time zone database differs from its own. This reads
  // Intl's: change it only if your code has another.
  "clock.offset": ({ zone, at }) => ({ offset: getOffset(zone, at) }),
};

function buildResponse({ method, params }) {
  if (!methods[method]) return { error: { code: -32601, message: `no method ${method}` } };
  try {
    return { result: methods[method](params) };
  } catch (error) {
    return { error: { code: -32603, message: String(error) } };
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  console.log(JSON.stringify({ jsonrpc: "2.0", id: request.id, ...buildResponse(request) }));
}
