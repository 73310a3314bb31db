// No click may land on something that has just moved there.
//
// A click is aimed at what the person saw a moment before, and the page changes by itself. So every button that
// changes something is an `action`. It takes no click for half a second after it has appeared or moved, and none
// while its own call is under way. Scrolling is the person's own doing, and does not count as moving. The keyboard
// aims at the focused button wherever that is, so it never waits.

import { el, hint, report, set } from "./dom.js";

const SETTLING_MS = 500;
const SLACK_PX = 6;

const actions = document.getElementsByClassName("action");
const places = new WeakMap();
let lastClicked = null;

export const action = (spec, label, work) => asAction(set(el(`button${spec}`, label), { type: "button" }), work);

export function asAction(node, work) {
  node.classList.add("action");
  node.onclick = async (event) => {
    event.preventDefault();
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      report(error);
    }
    node.ariaBusy = null;
    settle(node);
  };
  return node;
}

function settle(node) {
  node.ariaDisabled = "true";
  clearTimeout(node.settling);
  node.settling = setTimeout(() => (node.ariaDisabled = null), SETTLING_MS);
}

/** Where an element is on the screen, and how far down it would be if nothing were scrolled. */
function placeOf(node) {
  const { left, top, width } = node.getBoundingClientRect();
  let unscrolled = top;
  for (let above = node.parentElement; above; above = above.parentElement) unscrolled += above.scrollTop;
  return width ? { left, top, unscrolled } : null;
}

/** A change to the page can scroll it, as when a list at its end gets shorter. That is not the person's doing. */
function measure(pageChanged) {
  for (const node of actions) {
    const before = places.get(node);
    const now = placeOf(node);
    const differs = (side) => Math.abs(now[side] - before[side]) > SLACK_PX;
    // Small steps add up, so the old place is kept until the button has left it.
    if (now && before && !["left", "top", "unscrolled"].some(differs)) continue;
    places.set(node, now);
    if (!now) continue;
    if (!before || differs("left") || (differs("top") && (pageChanged || differs("unscrolled")))) settle(node);
  }
}

function screenClick(event) {
  // Clicks from the keyboard, and those that a label passes on to its input, count no presses of a pointer.
  if (event.detail === 0) return;
  measure(false);
  const target = event.target.closest("button, a, summary, label");
  const isAction = target?.classList.contains("action");
  const isStray = event.detail > 1 && target && (isAction || target !== lastClicked);
  const isEarly = isAction && target.ariaDisabled;
  if (event.detail === 1) lastClicked = target;
  if (!isStray && !isEarly) return;
  event.preventDefault();
  event.stopImmediatePropagation();
  if (!isStray) hint("That button had only just come there, so nothing was done.");
}

export function keepSteady() {
  const changes = { subtree: true, childList: true, characterData: true, attributeFilter: ["hidden", "open", "data-pane"] };
  new MutationObserver(() => measure(true)).observe(document.body, changes);
  for (const type of ["scroll", "input", "load"]) document.addEventListener(type, () => measure(false), true);
  addEventListener("resize", () => measure(false));
  addEventListener("click", screenClick, true);
  addEventListener("keydown", (event) => event.repeat && event.target.matches(".action") && event.key === "Enter" && event.preventDefault());
}
