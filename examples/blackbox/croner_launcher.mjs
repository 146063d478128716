// onceward check --blackbox -- node croner_launcher.mjs
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import { Cron } from "croner";

const crontab = readFileSync(process.env.ONCEWARD_CRONTAB, "utf8");
for (const [, cron, job] of crontab.matchAll(/^(.+) (\S+)$/gm)) {
  const options = { timezone: process.env.TZ, protect: true, catch: true };
  new Cron(cron, options, () => promisify(execFile)(job));
}
