// What agents remember beyond a session: each scope's pages, and how they came to be.

import { call, write } from "./api.js";
import { badge, button, el, field, fill, inTurn, link, openSheet, set } from "./dom.js";
import { facts, moment, visible } from "./format.js";
import { linkTo, route } from "./route.js";
import { action } from "./steady.js";

const SCOPES_SHOWN = 200;

export function memoryView({ readOnly }) {
  const body = set(el("div"), { id: "memory" });
  const from = set(field("input", "Find a scope"), { type: "search", oninput: () => show() });

  const show = inTurn(async () => {
    const { scope } = route();
    from.hidden = Boolean(scope);
    try {
      fill(body, await (scope ? pagesOf(scope, readOnly) : scopesFrom(from.value.trim())));
    } catch (error) {
      fill(body, el("p.notice.failed", error.message));
    }
  });

  return { body, options: [from], show, isUnfiltered: true };
}

async function scopesFrom(start) {
  const listed = await call("memory.scopes", { after: start ? justBefore(start) : null, limit: SCOPES_SHOWN });
  const scopes = listed.filter((scope) => scope.startsWith(start));
  if (!scopes.length) return el("p.empty", start ? "No scope begins with that." : "Nothing is remembered yet.");
  const links = scopes.map((scope) => link(".item", linkTo({ view: "memory", scope }), el("strong", scope)));
  return [el("div", links), scopes.length === SCOPES_SHOWN && el("p.facts", "There may be more. Type the start of a scope's name to find it.")];
}

/** Scopes are listed past a name, so this gives one that comes shortly before all that begin with `start`. */
function justBefore(start) {
  const characters = [...start];
  const last = characters.pop().codePointAt(0);
  return `${characters.join("")}${String.fromCodePoint(last - 1)}~`;
}

async function pagesOf(scope, readOnly) {
  const pages = await call("memory.pages", { scope });
  const cards = pages.map((page) => pageCard(scope, page, readOnly));
  return [el("div.chips", link("", linkTo({ view: "memory" }), "All scopes"), "›", el("strong", scope)), cards.length ? cards : el("p.empty", "This scope has no pages.")];
}

function pageCard(scope, page, readOnly) {
  const { path, revision } = page;
  const history = button(".quiet", "History", () => showHistory(scope, path));
  const edit = !readOnly && page.text !== null && button(".quiet", "Edit", showEditor);
  const heading = el("div.chips", el("strong", path), path.startsWith("blocks/") && badge("always in context"), el("span.chips.ending", edit, history));
  const card = set(el("section.remembered", heading, revisionNodes(page)), { tabIndex: -1 });

  async function showLatest() {
    const latest = pageCard(scope, (await call("memory.history", { scope, path })).at(-1) ?? { ...page, text: null }, readOnly);
    card.replaceWith(latest);
    latest.focus();
  }

  function showEditor() {
    const box = set(field("textarea", path), { value: page.text });
    const problem = set(el("p.problem"), { role: "alert" });
    // Naming the revision keeps this from overwriting what an agent wrote meanwhile, and makes a repeat harmless.
    const save = action(".primary", "Save", async () => {
      const text = box.value;
      try {
        await write("memory.write", { scope, path, text, revision, by: "inspector" });
      } catch (error) {
        const isSaved = error.type === "request_conflict" && (await call("memory.read", { scope, path })) === text;
        problem.textContent = error.message;
        if (!isSaved) return;
      }
      await showLatest();
    });
    edit.hidden = true;
    fill(card, heading, box, problem, el("div.actions", save, button("", "Cancel", showLatest)));
    box.focus();
  }

  return card;
}

/** The text is shown as the model reads it, since a page is also where an injected instruction would hide. */
function revisionNodes({ revision, author, time, text }) {
  return [el("p.facts", facts(`Revision ${revision}`, author, moment(time))), text === null ? el("p.warning", "Deleted.") : el("pre", visible(text))];
}

function showHistory(scope, path) {
  return openSheet(path, async () => {
    const revisions = await call("memory.history", { scope, path });
    return revisions.toReversed().map((each) => el("section.remembered", revisionNodes(each)));
  });
}
