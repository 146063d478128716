// Runs the adapter with one mutant applied, to show what a failing check looks like.
//   node bugs.mjs --list                      each mutant's name and the rule that detects it
//   onceward check -- node bugs.mjs NAME
import { readFileSync } from "node:fs";
import { registerHooks } from "node:module";

// Each mutant replaces the text `from` with `to` in one file.
const MUTANTS = {
  "reaps-without-stopping": {
    rule: "one-run-at-a-time",
    file: "scheduler.mjs",
    from: 'await call("run.stop", { run: run.id });',
    to: 'if (isAlive !== false) await call("run.stop", { run: run.id });',
  },
  "redacts-first-match": {
    rule: "prompt-redacted",
    file: "scheduler.mjs",
    from: "text.replaceAll(",
    to: "text.replace(",
  },
  "ignores-paused-ancestor": {
    rule: "tree-pause-holds",
    file: "queue.mjs",
    from: "if (node.paused)",
    to: "if (issue.paused)",
  },
  "own-comment-is-progress": {
    rule: "converges",
    file: "commands.mjs",
    from: "if (run) return;",
    to: "if (run) return applyUserInput(issue);",
  },
  "any-evidence-will-do": {
    rule: "completion-gates",
    file: "commands.mjs",
    from: "issue.products.includes(name)",
    to: "name",
  },
};

function exitWithError(message) {
  console.error(`bugs.mjs: ${message}`);
  process.exit(2);
}

/** Makes later imports load the mutated source of the mutant called `name`. */
function applyMutant(name) {
  if (!Object.hasOwn(MUTANTS, name)) {
    exitWithError(`the argument is ${name}; expected --list or one of ${Object.keys(MUTANTS).join(", ")}`);
  }
  const { file, from, to } = MUTANTS[name];
  const fileUrl = new URL(file, import.meta.url);
  const parts = readFileSync(fileUrl, "utf8").split(from);
  if (parts.length !== 2) exitWithError(`${name} matches ${file} ${parts.length - 1} times; expected 1`);
  const mutatedModule = { format: "module", source: parts.join(to), shortCircuit: true };
  registerHooks({
    load: (url, context, nextLoad) => (url === fileUrl.href ? mutatedModule : nextLoad(url, context)),
  });
}

if (process.argv[2] === "--list") {
  const rules = Object.entries(MUTANTS).map(([name, { rule }]) => [name, rule]);
  console.log(JSON.stringify(Object.fromEntries(rules), null, 2));
} else {
  applyMutant(process.argv[2]);
  await import("./adapter.mjs");
}
