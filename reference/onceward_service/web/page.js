// The page's state and polling loop. Every schedule and issue has one card, which is under
// "Needs you" while it has a problem or awaits an approval, and otherwise in its own list.
import { ACTION_TIMEOUT_MS, logIn, logOut, post, revokeQueuedTokens } from "/api.js";
import { buildInterruptedCard, buildIssueCard, buildProblemCard, buildQuestionCard, buildScheduleCard } from "/cards.js";
import { syncCards, updateView } from "/dom.js";

const POLL_INTERVAL_MS = 3000;
const LOGIN_HELP = "To log in, open the link that `onceward ui login` prints, or `onceward ui pair NAME` for a device.";
// The order of the cards under "Needs you".
const PRIORITIES = ["down", "interrupted", "question", "approval", "failed", "stuck", "damaged", "undelivered"];

const getElement = (id) => document.getElementById(id);
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const cardStates = new Map(); // card key -> what the page, and not the service, knows about the card
let overview; // The latest response of /overview, or undefined while logged out.
let updatedAt;
let questions = { data: [] }; // The latest response of /questions, or {data, error}.
let banner = "";
let loginError = "";
let isStale = false;
let latestRefreshId = 0;

/** Describe every card as {key, section, priority, searchText, data, builder}. */
function listCards() {
  const { project, health, schedules, issues } = overview;
  const getCardKey = ({ subjectKind, subject }) => `${subjectKind}/${subject}`;
  const problemsByKey = Map.groupBy(health.problems, getCardKey);
  const warningsByKey = Map.groupBy(health.warnings ?? [], getCardKey);
  const cards = [];
  const addCard = (key, section, reasons, searchTerms, data, builder) => {
    const priority = Math.min(...reasons.map((reason) => PRIORITIES.indexOf(reason)));
    const searchText = [...reasons, ...searchTerms].join("\n").replaceAll("_", " ").toLowerCase();
    cards.push({ key, section: reasons.length ? "attention" : section, priority, searchText, data, builder });
    problemsByKey.delete(key);
  };
  const count = schedules.schedules.filter(({ state }) => state === "interrupted").length;
  if (count) addCard("interrupted", "attention", ["interrupted"], [], { count }, buildInterruptedCard);
  for (const snapshot of schedules.schedules) {
    const key = `schedule/${snapshot.id}`;
    const problems = (problemsByKey.get(key) ?? []).filter(({ kind }) => kind !== "interrupted");
    const data = { snapshot, problems, warnings: warningsByKey.get(key) ?? [] };
    addCard(key, "schedules", problems.map(({ kind }) => kind), [snapshot.id, snapshot.title, snapshot.state], data, buildScheduleCard);
  }
  for (const view of issues.issues) {
    const key = `issue/${view.issue.id}`;
    const problems = problemsByKey.get(key) ?? [];
    const reasons = [...problems.map(({ kind }) => kind), ...Object.keys(view.approvals).map(() => "approval")];
    addCard(key, "issues", reasons, [view.issue.id, view.title, view.issue.status, view.issue.assignee], { view, problems }, buildIssueCard);
  }
  for (const question of questions.data) {
    addCard(`question/${question.form}`, "attention", ["question"], [question.session], { question, project }, buildQuestionCard);
  }
  if (questions.error) problemsByKey.set("questions", [{ subject: "Questions cannot be listed", kind: "down", message: questions.error }]);
  for (const [key, [problem]] of [...problemsByKey]) addCard(key, "attention", [problem.kind], [problem.subject], { problem }, buildProblemCard);
  return cards;
}

/** Combine a card's description with its local state, in the form that syncCards() takes. */
function bindCard({ key, data, builder }) {
  const state = cardStates.get(key) ?? { isBusy: false, isExpanded: false, drafts: {} };
  cardStates.set(key, state);
  const signature = JSON.stringify(data);
  // A message describes the data that it was shown with, and may be false for any other.
  if (state.signature !== signature && !state.isBusy) state.message = undefined;
  if (state.isExpanded && data.snapshot && state.historySignature !== signature) loadHistory(state, data.snapshot.id, signature);
  state.signature = signature;
  const setExpanded = (isExpanded) => {
    Object.assign(state, { isExpanded, historySignature: undefined });
    render();
  };
  const { drafts, ...displayed } = state;
  const submit = (path, body, draftName) => submitAction(key, state, path, body, draftName);
  return { key, data: displayed, build: () => builder(data, { ...state, key, submit, setExpanded }) };
}

async function loadHistory(state, id, signature) {
  state.historySignature = signature;
  const history = await post("/schedule", { id }).then(({ data }) => data, (error) => ({ error: error.message }));
  if (state.historySignature === signature) state.history = history;
  render();
}

/** Send an action of the card `key`. On success, clear the draft `draftName`. */
async function submitAction(key, state, path, body, draftName) {
  Object.assign(state, { isBusy: true, message: undefined });
  render();
  // Repeating an action whose outcome is unknown reuses its request ID, so it applies once.
  const intent = JSON.stringify([path, body]);
  if (state.intent !== intent) Object.assign(state, { intent, request: crypto.getRandomValues(new Uint8Array(12)).toHex() });
  let message;
  try {
    message = { text: (await post(path, { ...body, request: state.request }, { timeoutMs: ACTION_TIMEOUT_MS })).detail };
    delete state.drafts[draftName];
    delete state.intent;
  } catch (error) {
    message = { text: error.message, isError: true };
  }
  await refresh();
  Object.assign(state, { isBusy: false, message });
  render();
  document.querySelector(`[data-key="${CSS.escape(key)}"] .message.error`)?.scrollIntoView({ block: "nearest" });
}

function formatSummary(cards) {
  const count = cards.filter(({ section }) => section === "attention").length;
  const { schedules, issues } = overview.health;
  const conclusion = count ? `${count} ${count === 1 ? "item needs" : "items need"} you` : "all is well";
  return `${formatCount(schedules, "schedule")}, ${formatCount(issues, "issue")}: ${isStale ? "state unknown" : conclusion}.`;
}

function renderSections() {
  const cards = listCards();
  const filter = getElement("filter").value.trim().replaceAll("_", " ").toLowerCase();
  const matching = cards.filter(({ searchText }) => searchText.includes(filter));
  const emptyTexts = {
    attention: isStale ? "Unknown." : "Nothing.",
    schedules: overview.health.schedules ? "No others." : "None yet. Create one with: onceward schedule create",
    issues: overview.health.issues ? "No others." : "None yet. Create one with: onceward issue create",
  };
  for (const [id, emptyText] of Object.entries(emptyTexts)) {
    const sectionCards = matching.filter(({ section }) => section === id);
    if (id === "attention") sectionCards.sort((a, b) => a.priority - b.priority);
    getElement(id).dataset.empty = filter ? "No match." : emptyText;
    syncCards(getElement(id), sectionCards.map(bindCard));
  }
  setText("summary", formatSummary(cards));
  setText("project", overview.project);
}

// A screen reader announces a live region whenever it is written, so equal text is not rewritten.
function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

function render() {
  updateView(() => {
    setText("banner", banner);
    getElement("banner").hidden = !banner;
    document.body.classList.toggle("stale", isStale);
    document.querySelector("main").hidden = !overview;
    getElement("logout").hidden = !localStorage.token;
    if (overview) renderSections();
  });
}

/** Read the service's state and render it. If several reads overlap, only the latest is used. */
async function refresh() {
  const refreshId = ++latestRefreshId;
  const isRevoked = await revokeQueuedTokens();
  const result = localStorage.token ? await post("/overview").catch((error) => error) : { status: 401 };
  if (refreshId !== latestRefreshId) return;
  if (result.status === 401) {
    if (result instanceof Error) loginError ||= "Your login has expired or was revoked.";
    const logoutWarning = isRevoked ? "" : "The logout has not reached `onceward ui`. Keep this page open until it does.";
    [overview, isStale, banner] = [undefined, false, [logoutWarning, loginError, LOGIN_HELP].join(" ").trim()];
  } else if (result instanceof Error) {
    const age = overview ? ` The cards show the state at ${updatedAt.toLocaleTimeString("en-GB")}.` : "";
    [isStale, banner] = [true, `Not connected. ${result.message}.${age}`];
  } else {
    // The errors of actions that failed during an outage end with it.
    if (isStale) for (const state of cardStates.values()) Object.assign(state, { message: undefined, historySignature: undefined });
    [overview, updatedAt, isStale, banner, loginError] = [result.data, new Date(), false, "", ""];
    refreshQuestions();
  }
  render();
}

// Questions come from OpenCode, whose failure must not hide the rest of the page.
async function refreshQuestions() {
  questions = await post("/questions").catch((error) => ({ data: questions.data, error: error.message }));
  render();
}

/** Log in with the code in the URL's fragment, if there is one, and refresh. */
async function openLink() {
  const code = location.hash.slice(1);
  history.replaceState(null, "", "/");
  if (code) loginError = await logIn(code).then(() => "", (error) => `The login failed: ${error.message}.`);
  await refresh();
}

getElement("logout").onclick = () => {
  logOut();
  cardStates.clear();
  overview = undefined;
  render();
  refresh();
};
getElement("filter").oninput = render;
window.onhashchange = openLink;
document.onvisibilitychange = () => document.hidden || refresh();
await openLink();
while (true) {
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  if (!document.hidden) await refresh();
}
