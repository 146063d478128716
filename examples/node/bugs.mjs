// Runs the adapter with one deliberate bug, to show what a failing check looks like.
//   node bugs.mjs --list                      each bug's name and the rule that should catch it
//   onceward check -- node bugs.mjs NAME
import { registerHooks } from "node:module";

// Each bug replaces the text `from` by `to` when `file` is loaded.
const BUGS = {
  "forgets-shells": {
    rule: "whole-family",
    file: "passages.mjs",
    from: '["shells", "forms", "permissions"]',
    to: '["forms", "permissions"]',
  },
  "day-differs-not-later": {
    rule: "rollback",
    file: "jobs.mjs",
    from: "due.day > doc.lastDay",
    to: "due.day !== doc.lastDay",
  },
  "cursors-always-advance": {
    rule: "completed-only-cursors",
    file: "passages.mjs",
    from: 'if (result.outcome === "completed") doc.cursors',
    to: "if (input) doc.cursors",
  },
  "swallows-failed-interrupt": {
    rule: "partial-controls",
    file: "scheduler.mjs",
    from: ".then(() => saveDocument(doc))",
    to: ".catch(onPortError()).then(() => saveDocument(doc))",
  },
  "lock-does-not-wait": {
    rule: "cas-non-overwrite",
    file: "locks.mjs",
    from: "previousTask.then(task)",
    to: "Promise.resolve().then(task)",
  },
  "forgets-evictions": {
    rule: "evicted-is-unknown",
    file: "records.mjs",
    from: "expectedRevision < doc.evictedControlRevision",
    to: "false",
  },
  "retires-without-grace": {
    rule: "retire-after-grace",
    file: "records.mjs",
    from: "PROOF_LIFETIME_MS + PROOF_GRACE_MS",
    to: "PROOF_LIFETIME_MS",
  },
  "children-have-no-mission": {
    rule: "tool-routing",
    file: "tools.mjs",
    from: "parent ? findRootSession(parent)",
    to: "parent && claim ? findRootSession(parent)",
  },
};

function exitWithError(message) {
  console.error(`bugs.mjs: ${message}`);
  process.exit(2);
}

function injectBug({ file, from, to }) {
  const patchedUrl = import.meta.resolve(`./${file}`);
  registerHooks({
    load(url, context, nextLoad) {
      const loaded = nextLoad(url, context);
      if (url !== patchedUrl) return loaded;
      const parts = String(loaded.source).split(from);
      if (parts.length !== 2) {
        exitWithError(`\`${from}\` occurs ${parts.length - 1} times in ${file}; expected once`);
      }
      return { ...loaded, source: parts.join(to) };
    },
  });
}

const name = process.argv[2];
if (name === "--list") {
  const rules = Object.entries(BUGS).map(([bugName, { rule }]) => [bugName, rule]);
  console.log(JSON.stringify(Object.fromEntries(rules), null, 2));
} else if (Object.hasOwn(BUGS, name)) {
  injectBug(BUGS[name]);
  await import("./adapter.mjs");
} else {
  exitWithError(`unknown bug ${name}; expected --list or one of ${Object.keys(BUGS).join(", ")}`);
}
