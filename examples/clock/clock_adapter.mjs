// The protocol side of the Node adapters in this directory.
import { createInterface } from "node:readline";

/**
 * Answers the requests of the `clock` profile, with the feature `cron`, until stdin closes.
 *
 * `getNextDue(expression, zone, after)` takes a cron expression, a zone and a Date, and returns a
 * Date. A daily time is passed to it as a cron expression too.
 */
export async function serve(name, getNextDue) {
  const handlers = {
    hello: () => ({ name, profiles: ["clock"], features: ["cron"] }),
    "clock.next": ({ time, cron, zone, after }) => {
      const expression = cron ?? `${Number(time.slice(3))} ${Number(time.slice(0, 2))} * * *`;
      return { at: getNextDue(expression, zone, new Date(after)).getTime() };
    },
    // The libraries read their offsets from Intl, so this does too.
    "clock.offset": ({ zone, at }) => {
      const text = new Date(at).toLocaleString("en", { timeZone: zone, timeZoneName: "longOffset" });
      const [, sign = "+", hours = 0, minutes = 0] = text.match(/GMT(?:([+-])(\d\d):(\d\d))?/);
      return { offset: Number(sign + (hours * 60 + Number(minutes))) * 60_000 };
    },
  };

  function buildResponse({ method, params }) {
    if (!handlers[method]) return { error: { code: -32601, message: `no method ${method}` } };
    try {
      return { result: handlers[method](params) };
    } catch (error) {
      return { error: { code: -32603, message: String(error) } };
    }
  }

  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    console.log(JSON.stringify({ jsonrpc: "2.0", id: request.id, ...buildResponse(request) }));
  }
}
