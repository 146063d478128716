// onceward check --blackbox --server-command "sh redis_server.sh" -- node bullmq_launcher.mjs
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { promisify } from "node:util";
import { Queue, Worker } from "bullmq";

const connection = { host: "127.0.0.1", port: Number(process.env.ONCEWARD_SERVER_PORT) };
const queue = new Queue("jobs", { connection });
const crontab = readFileSync(process.env.ONCEWARD_CRONTAB, "utf8");
for (const [, pattern, job] of crontab.matchAll(/^(.+) (\S+)$/gm)) {
  await queue.upsertJobScheduler(basename(job), { pattern, tz: process.env.TZ }, { data: { job } });
}
const runJob = ({ id, data }) => promisify(execFile)(data.job, { env: { ONCEWARD_RUN_ID: id } });
new Worker("jobs", runJob, { connection });
