// cron-parser on the `clock` profile: npm install && onceward check -- node cron_parser_adapter.mjs
import { CronExpressionParser } from "cron-parser";
import { serve } from "./clock_adapter.mjs";

await serve("cron-parser", (expression, tz, currentDate) =>
  CronExpressionParser.parse(expression, { tz, currentDate }).next().toDate(),
);
