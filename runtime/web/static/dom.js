// Building the page. Strings become text nodes and nothing else, so no content can turn into markup.

export const $ = (id) => document.getElementById(id);

/** el("span.badge.idle", "text", child) makes an element. Children that are null or false are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  return fill(node, children);
}

/** Replace an element's children, which are given as to `el`. */
export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(3)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

export const set = Object.assign;
export const link = (spec, href, ...children) => set(el(`a${spec}`, children), { href });

export function button(spec, label, action) {
  return set(el(`button${spec}`, label), { type: "button", onclick: reporting(action) });
}

export function badge(text, state = text) {
  const node = el("span.badge", text);
  node.dataset.state = state;
  return node;
}

export function field(tag, label) {
  const node = set(el(tag), { placeholder: label, rows: 1 });
  node.setAttribute("aria-label", label);
  return node;
}

/** `options` has the text for each value. */
export function choice(label, options, onChange) {
  const nodes = Object.entries(options).map(([value, text]) => set(el("option", text), { value }));
  return set(el("select", nodes), { ariaLabel: label, onchange: reporting(onChange) });
}

export function table(headings, rows) {
  const row = (tag, cells) => el("tr", cells.map((cell) => el(tag, cell)));
  return el("table", el("thead", row("th", headings)), el("tbody", rows.map((cells) => row("td", cells))));
}

/**
 * Show [key, version, make, update] items. A node whose version is unchanged stays, with its focus, its selection
 * and whatever was opened or typed in it. `update`, if given, brings such a node up to date in place.
 */
export function reconcile(parent, items) {
  const old = parent.made ?? new Map();
  const focused = document.activeElement;
  let refocus = null;
  parent.made = new Map();
  for (const [key, version, make, update] of items) {
    let made = old.get(key);
    if (!made || made.version !== version) {
      const hadFocus = made?.node.contains(focused);
      made = { version, node: make() };
      if (hadFocus) refocus = made.node;
    }
    update?.(made.node);
    parent.made.set(key, made);
  }
  const nodes = new Set([...parent.made.values()].map(({ node }) => node));
  for (const child of [...parent.childNodes]) {
    if (!nodes.has(child)) child.remove();
  }
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  // The focus never passes to a button, since a key that is still held down would press that one too.
  if (!focused.isConnected) (refocus?.querySelector("a") ?? refocus ?? parent).focus({ preventScroll: true });
}

/** Make `work` run once at a time. Calls that come meanwhile share one more run. */
export function inTurn(work) {
  let current = Promise.resolve();
  let next = null;
  return () => {
    next ??= current.catch(() => {}).then(() => {
      current = next;
      next = null;
      return work();
    });
    return next;
  };
}

function toast(node, text, time) {
  node.textContent = text;
  node.hidden = false;
  clearTimeout(node.clearing);
  node.clearing = setTimeout(() => (node.hidden = true), time);
}

export const report = (error) => toast($("problem"), error.message, 8000);
export const hint = (text) => toast($("hint"), text, 3000);

export const reporting = (action) => async (...args) => {
  try {
    await action(...args);
  } catch (error) {
    report(error);
  }
};

/** Open the sheet at once and fill it when `load` returns, so that a slow answer cannot open it somewhere else. */
export async function openSheet(title, load) {
  const body = el("div", el("p.empty", "Loading…"));
  $("sheet-title").textContent = title;
  fill($("sheet-body"), body);
  if (!$("sheet").open) $("sheet").showModal();
  try {
    fill(body, await load());
  } catch (error) {
    fill(body, el("p.notice.failed", error.message));
  }
}
