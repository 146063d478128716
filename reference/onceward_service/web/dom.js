// DOM construction and updates. All text is inserted as text nodes, never as HTML.
//
// Every change to the page goes through updateView(), which keeps two guarantees. A button that has
// just appeared or moved ignores activation for ACTIVATION_DELAY_MS, so a click or key press that
// was meant for its predecessor does nothing. And keyboard focus stays on the same control, or on
// its card if the control is gone. Both rely on `data-key`, which identifies what an element acts on.
const ACTIVATION_DELAY_MS = 1000;
const MOVEMENT_TOLERANCE_PX = 4;
const activationTimes = new Map(); // data-key -> the performance.now() from which the button works
let activationTimer;

/** Create an element. `key` becomes `data-key`, and falsy `children` are skipped. */
export function createElement(tag, { key, ...properties }, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  if (key) element.dataset.key = key;
  element.append(...children.filter(Boolean));
  return element;
}

/** Run `mutate`, which changes the DOM, and then restore focus and delay the changed buttons. */
export function updateView(mutate) {
  const previousPositions = measureButtons();
  const focused = document.activeElement;
  const cardKey = focused.closest("article")?.dataset.key;
  mutate();
  if (!focused.isConnected || document.activeElement !== focused) restoreFocus(focused, cardKey);
  const positions = measureButtons();
  for (const key of activationTimes.keys()) if (!positions.has(key)) activationTimes.delete(key);
  for (const [key, position] of positions) {
    const previous = previousPositions.get(key);
    const distance = previous ? Math.hypot(position.x - previous.x, position.y - previous.y) : Infinity;
    if (distance > MOVEMENT_TOLERANCE_PX) activationTimes.set(key, performance.now() + ACTIVATION_DELAY_MS);
  }
  updateButtonStates();
}

/**
 * Make `container` hold one card for each of `cards`, in order. A card is `{key, data, build}`.
 * Its element is rebuilt only if `data` has changed.
 */
export function syncCards(container, cards) {
  const existing = new Map([...container.children].map((element) => [element.dataset.key, element]));
  const elements = cards.map(({ key, data, build }) => {
    const signature = JSON.stringify(data);
    if (existing.get(key)?.signature === signature) return existing.get(key);
    const element = Object.assign(build(), { signature, tabIndex: -1 });
    element.dataset.key = key;
    return element;
  });
  const retained = new Set(elements);
  for (const element of existing.values()) if (!retained.has(element)) element.remove();
  let next = container.firstChild;
  for (const element of elements) {
    if (element === next) next = next.nextSibling;
    else container.insertBefore(element, next);
  }
}

function measureButtons() {
  const visible = [...document.querySelectorAll("button")].filter((button) => button.checkVisibility());
  return new Map(visible.map((button) => [button.dataset.key, button.getBoundingClientRect()]));
}

function restoreFocus(previous, cardKey) {
  const findByKey = (key) => key && document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  // Focus never passes to a different button, where a second Enter would act.
  const target = findByKey(previous.dataset.key) ?? findByKey(cardKey) ?? document.getElementById("attention-heading");
  target.focus({ preventScroll: true });
  if (target instanceof HTMLTextAreaElement) target.setSelectionRange(previous.selectionStart, previous.selectionEnd);
}

// aria-disabled is used because a `disabled` button loses focus.
function updateButtonStates() {
  let anyDelayed = false;
  for (const button of document.querySelectorAll("button")) {
    const isDelayed = performance.now() < activationTimes.get(button.dataset.key);
    button.ariaDisabled = String(isDelayed || button.matches('.stale main *, [aria-busy="true"] *'));
    anyDelayed ||= isDelayed;
  }
  clearTimeout(activationTimer);
  if (anyDelayed) activationTimer = setTimeout(updateButtonStates, 100);
}

function suppressUnintendedActivation(event) {
  const button = event.target.closest("button");
  const isRepeat = event.detail > 1 || event.repeat; // The second click of a double click, or a held key.
  const activates = event.type === "click" || event.key === "Enter";
  if (button && activates && (isRepeat || button.ariaDisabled === "true")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

for (const type of ["click", "keydown"]) document.addEventListener(type, suppressUnintendedActivation, true);
