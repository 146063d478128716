// The card of each schedule, issue, question and problem. A card offers only what the service does.
//
// Each builder takes the service's data and a `card` object from page.js:
//   key, message, isBusy, isExpanded, history   the card's local state
//   drafts                                      unsent input, by field name
//   submit(path, body, draftName)               sends an action, and shows its result in the card
//   setExpanded(isExpanded)                     opens or closes the card's details
import { createElement } from "/dom.js";

const ACTION_LABELS = { play: "Play", pause: "Pause", resume: "Resume", stop: "Stop", "run-now": "Run now", check: "Check passage" };
const CLOSED_STATUSES = ["done", "cancelled"];

const joinFacts = (...facts) => facts.filter(Boolean).join(" · ");
const buildBadge = (state) => createElement("span", { className: `badge ${state}` }, state.replaceAll("_", " "));
const buildParagraph = (text, className = "") => text && createElement("p", { className }, text);
const buildOutput = (text) => text && createElement("pre", {}, text);
const buildActions = (...buttons) => createElement("div", { className: "actions" }, ...buttons);
const buildRow = (...children) => createElement("div", { className: "row" }, ...children);

/** `name` identifies the action within `card`. A new name makes it a new control. */
function buildButton(card, name, label, onclick) {
  return createElement("button", { key: `${card.key}/${name}`, onclick }, label);
}

function buildCard(card, title, states, buttons, ...content) {
  const heading = buildRow(createElement("h3", {}, title), ...states.map(buildBadge), buildActions(...buttons));
  const { text, isError } = card.message ?? {};
  const message = text && createElement("p", { className: `message ${isError ? "error" : "muted"}`, role: isError ? "alert" : "status" }, text);
  return createElement("article", { ariaBusy: String(card.isBusy) }, heading, message, ...content);
}

function buildDetails(card, label, buildContent) {
  const summary = createElement("summary", { key: `${card.key}/details` }, label);
  summary.onclick = (event) => {
    event.preventDefault();
    card.setExpanded(!card.isExpanded);
  };
  return createElement("details", { open: card.isExpanded }, summary, card.isExpanded && buildContent());
}

function buildProblems(problems) {
  return problems.flatMap(({ message, output }) => [buildParagraph(message, "multiline"), buildOutput(output)]);
}

function formatTime(timestampMs, timeZone) {
  const style = { weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
  return timestampMs ? new Date(timestampMs).toLocaleString("en-GB", { ...style, timeZone }) : "";
}

function formatLateness(lateMs) {
  if (lateMs == null) return "";
  const minutes = Math.floor(lateMs / 60_000);
  return `${minutes ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.floor(lateMs / 1000)} s`} late`;
}

/** List the passages in `history`, a response of /schedule, newest first. */
function buildHistory(history) {
  if (!history?.snapshot) return buildParagraph(history?.error ?? "Loading…", "muted");
  const { snapshot, passages } = history;
  const items = passages.flatMap((passage) => {
    const result = [...snapshot.history, snapshot.pending].find((entry) => entry?.passage === passage.passage);
    const timing = joinFacts(formatTime(passage.startedAt, snapshot.clock.zone), formatLateness(passage.lateMs));
    const heading = buildRow(result?.day ?? "Run now", buildBadge(result?.outcome ?? result?.status ?? "pending"), createElement("span", { className: "muted" }, timing));
    const description = buildParagraph([result?.summary ?? result?.reason, passage.note].filter(Boolean).join("; "), "multiline");
    const notices = (passage.watchNotices ?? []).map(({ message }) => buildParagraph(message, "warning"));
    const item = createElement("li", {}, heading, description, ...notices, buildOutput(passage.output));
    if (!passage.passedOver) return [item];
    return [createElement("li", { className: "muted" }, `${[...new Set(passage.passedOver)].join(" to ")} passed over`), item];
  });
  return createElement("ol", {}, ...items.reverse());
}

/** Build the card of a schedule's `snapshot`, with the `problems` and `warnings` that concern it. */
export function buildScheduleCard({ snapshot, problems, warnings }, card) {
  const { id, title, state, clock, pending, latestResult } = snapshot;
  const buttons = snapshot.actions.map((action) =>
    buildButton(card, action, ACTION_LABELS[action], () => {
      if (action !== "stop" || confirm(`Stop “${title}”? It cannot be started again.`)) card.submit("/press", { schedule: id, action });
    }),
  );
  // A paused schedule offers no Pause, although a Run now may have started a passage.
  if (state === "paused" && pending) {
    buttons.push(buildButton(card, `end/${pending.passage}`, "End passage", () => card.submit("/press", { schedule: id, action: "pause" })));
  }
  // A problem replaces the green badge of a running schedule.
  const states = new Set([...problems.map(({ kind }) => kind), ...(problems.length && state === "running" ? [] : [state])]);
  const nextDue = state === "running" && snapshot.nextDueAt && `next ${formatTime(snapshot.nextDueAt, clock.zone)}`;
  const latest = pending ? `a passage is ${pending.status}` : latestResult && `the latest ${latestResult.outcome}`;
  return buildCard(
    card,
    title,
    [...states],
    buttons,
    ...buildProblems(problems),
    buildParagraph(joinFacts(id, `daily at ${clock.time} ${clock.zone}`, nextDue), "muted"),
    buildParagraph(snapshot.notice, "warning"),
    ...warnings.map(({ message }) => buildParagraph(message, "warning")),
    latest && buildDetails(card, `History: ${latest}`, () => buildHistory(card.history)),
  );
}

/** Build a text area whose content is kept in `card.drafts[name]`, with `buttons` after it. */
function buildEditor(card, name, label, ...buttons) {
  const oninput = ({ target }) => (card.drafts[name] = target.value);
  const properties = { key: `${card.key}/${name}/text`, ariaLabel: label, placeholder: label, rows: 1, value: card.drafts[name] ?? "", oninput };
  return createElement("div", { className: "row editor" }, createElement("textarea", properties), buildActions(...buttons));
}

function buildApproval(card, issueId, wait, question) {
  const buttons = Object.entries({ approve: "Approve", decline: "Decline" }).map(([verb, label]) =>
    buildButton(card, `${wait}/${verb}`, label, () => card.submit(`/${verb}`, { issue: issueId, wait, answer: card.drafts[wait] ?? "" }, wait)),
  );
  return createElement("div", { role: "group" }, buildParagraph(question || wait, "multiline"), buildEditor(card, wait, "Message (optional)", ...buttons));
}

function buildCommentEditor(card, issueId) {
  const button = buildButton(card, "comment", "Comment", () => card.submit("/comment", { issue: issueId, text: card.drafts.comment ?? "" }, "comment"));
  return buildEditor(card, "comment", "Comment for the agent", button);
}

/** Build the card of an issue's `view`, with the `problems` that concern it. */
export function buildIssueCard({ view, problems }, card) {
  const { issue, title, why, comments, approvals, result, directory } = view;
  const isBlocked = issue.status === "blocked" || Boolean(issue.recoveryAction && !CLOSED_STATUSES.includes(issue.status));
  const isExplained = problems.length || Object.keys(approvals).length || why === issue.status;
  const cancel = () => confirm(`Cancel “${title}” and its sub-issues?`) && card.submit("/cancel", { issue: issue.id });
  const buildComments = () => {
    const items = comments.map(([author, text]) => createElement("li", {}, buildParagraph(author, "muted"), buildParagraph(text, "multiline")));
    return createElement("div", {}, createElement("ol", {}, ...items), !isBlocked && issue.status !== "cancelled" && buildCommentEditor(card, issue.id));
  };
  return buildCard(
    card,
    title,
    [issue.status],
    CLOSED_STATUSES.includes(issue.status) ? [] : [buildButton(card, "cancel", "Cancel issue", cancel)],
    ...buildProblems(problems),
    ...Object.entries(approvals).map(([wait, question]) => buildApproval(card, issue.id, wait, question)),
    buildParagraph(result, "multiline"),
    isBlocked && buildCommentEditor(card, issue.id),
    buildParagraph(joinFacts(issue.id, issue.assignee, directory, !isExplained && why), "muted"),
    buildDetails(card, `Comments: ${comments.length}`, buildComments),
  );
}

function buildFieldInput({ type, options }, key) {
  if (type === "boolean") return createElement("input", { key, type: "checkbox" });
  const choices = options.map((value) => createElement("option", { value }, value));
  if (type === "multiselect") return createElement("select", { key, multiple: true }, ...choices);
  if (options.length) return createElement("select", { key, required: true }, createElement("option", {}), ...choices);
  if (type === "string") return createElement("input", { key, required: true });
  return createElement("input", { key, required: true, type: "number", step: type === "integer" ? "1" : "any" });
}

function getInputValue(input) {
  if (input.multiple) return [...input.selectedOptions].map((option) => option.value);
  return { checkbox: input.checked, number: input.valueAsNumber }[input.type] ?? input.value;
}

/** Build the form that answers an OpenCode `question` in `project`. */
export function buildQuestionCard({ question: { session, form, fields }, project }, card) {
  // The same input elements are reused when the card is rebuilt, so they keep their values.
  const inputs = (card.drafts.inputs ??= fields.map((field) => buildFieldInput(field, `${card.key}/field/${field.key}`)));
  const onsubmit = (event) => {
    event.preventDefault();
    const answer = JSON.stringify(Object.fromEntries(fields.map(({ key }, index) => [key, getInputValue(inputs[index])])));
    card.submit("/answer", { location: project, session, form, answer, human: true });
  };
  const labels = fields.map(({ text }, index) => createElement("label", {}, createElement("span", { className: "multiline" }, text), inputs[index]));
  const formElement = createElement("form", { onsubmit }, ...labels, buildButton(card, "answer", "Answer"));
  return buildCard(card, "An agent asks", ["question"], [], formElement, buildParagraph(session, "muted"));
}

/** Build the card of a `problem` that has no schedule or issue to show, such as a store failure. */
export function buildProblemCard({ problem }, card) {
  return buildCard(card, problem.subject, [problem.kind], [], ...buildProblems([problem]));
}

/** Build the one card that stands for `count` Interrupted schedules. */
export function buildInterruptedCard({ count }, card) {
  const title = count === 1 ? "1 schedule is not running" : `${count} schedules are not running`;
  const button = buildButton(card, "resume-all", "Resume all", () => card.submit("/resume-all", {}));
  const explanation = "A restart or an error interrupted scheduling. Resuming starts the latest missed day at once.";
  return buildCard(card, title, ["interrupted"], [button], buildParagraph(explanation));
}
