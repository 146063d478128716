// The mission tools for OpenCode 2. `onceward opencode-plugin` prints this with the project's directory filled in.
import { closeSync, openSync, readFileSync } from "node:fs";
import { connect } from "node:net";

const DIRECTORY = "PROJECT_DIRECTORY";
const MAX_ATTEMPTS = 60;
const STRING = { type: "string" };

// Send one tool call to the service's socket, and return the decoded response.
function sendRequest(call) {
  const cookie = readFileSync(`${DIRECTORY}/tool-token`, "utf8");
  const body = Buffer.from(JSON.stringify(call)).toString("base64");
  const descriptor = openSync(DIRECTORY, "r"); // A socket address is limited to 107 bytes.
  return new Promise((resolve, reject) => {
    const chunks = [];
    const socket = connect(`/proc/self/fd/${descriptor}/socket`);
    socket.write(`${JSON.stringify({ path: "/tool", caller: { cookie }, body })}\n`);
    socket.on("data", (chunk) => chunks.push(chunk));
    socket.on("end", () => resolve(Buffer.concat(chunks).toString()));
    socket.on("error", reject);
  })
    .finally(() => closeSync(descriptor))
    .then(JSON.parse);
}

// Return the text that the model sees. A call is idempotent under its ID, so it is retried while
// the service restarts.
async function callTool(call) {
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const { status, detail, data } = await sendRequest(call).catch(() => ({ status: 503 }));
    if (status < 500 && data?.outcome !== "unknown") {
      if (data?.outcome !== "completed") return `Refused: ${data?.detail ?? detail}`;
      return data.reports ? JSON.stringify(data.reports) : "Recorded.";
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  return "The onceward service did not answer, so this may not be recorded. Try again.";
}

const TOOLS = {
  mission_report: [
    "Report on the mission. The coordinator ends it with one final report, completed or failed.",
    {
      outcome: { type: "string", enum: ["completed", "failed", "blocked"] },
      summary: STRING,
      final: { type: "boolean" },
    },
  ],
  mission_inspect: ["Read the summaries reported for this mission so far.", {}],
  mission_delegate: ["Start an independent actor in one of the mission's roles.", { role: STRING, text: STRING }],
  mission_decide: [
    "Record a person's decision. `child` is the session of a fresh subagent of yours that asked " +
      "the question, and `assignment` is what you told it to ask.",
    { child: STRING, assignment: STRING },
  ],
};

export default {
  id: "onceward",
  setup(ctx) {
    ctx.tool.transform((tools) => {
      for (const [name, [description, properties]] of Object.entries(TOOLS)) {
        tools.add({
          name,
          description,
          input: { type: "object", properties, required: Object.keys(properties) },
          options: { codemode: false },
          async execute(input, call) {
            // The identity comes last, so that no argument from the model can replace it.
            const identity = { op: name, session: call.sessionID, call: call.id };
            return { content: await callTool({ ...input, subagentCall: "", form: "", ...identity }) };
          },
        });
      }
    });
  },
};
