// npm's cron on the `clock` profile: npm install && onceward check -- node cron_adapter.mjs
import { CronTime } from "cron";
import { serve } from "./clock_adapter.mjs";

await serve("cron", (expression, zone, after) =>
  new CronTime(expression, zone).getNextDateFrom(after, zone).toJSDate(),
);
