// croner on the `clock` profile: npm install && onceward check -- node croner_adapter.mjs
import { Cron } from "croner";
import { serve } from "./clock_adapter.mjs";

await serve("croner", (expression, timezone, after) => new Cron(expression, { timezone }).nextRun(after));
