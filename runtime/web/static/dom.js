// Building the page. Strings become text nodes and nothing else, so no content can turn into markup.

export const $ = (id) => document.getElementById(id);

/** el("span.badge.idle", "text", child) makes an element. Children that are null or false are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export function button(spec, label, action) {
  const node = el(`button${spec}`, label);
  node.type = "button";
  node.onclick = reporting(action);
  return node;
}

export function badge(text, state = text) {
  const node = el("span.badge", text);
  node.dataset.state = state;
  return node;
}

/** Show [key, version, make] items. A node whose version is unchanged stays, with its focus and selection. */
export function reconcile(parent, items) {
  const old = parent.made ?? new Map();
  parent.made = new Map(
    items.map(([key, version, make]) => [key, old.get(key)?.version === version ? old.get(key) : { version, node: make() }]),
  );
  const nodes = new Set([...parent.made.values()].map(({ node }) => node));
  for (const child of [...parent.children]) if (!nodes.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

let clearing;
export function report(error) {
  $("problem").textContent = error.message;
  $("problem").hidden = false;
  clearTimeout(clearing);
  clearing = setTimeout(() => ($("problem").hidden = true), 8000);
}

export const reporting = (action) => async (...args) => {
  try {
    await action(...args);
  } catch (error) {
    report(error);
  }
};

export function openSheet(title, ...content) {
  $("sheet-title").textContent = title;
  $("sheet-body").replaceChildren(el("div", ...content));
  if (!$("sheet").open) $("sheet").showModal();
}

export const count = (number) => number.toLocaleString("en-US");
export const tokensIn = (usage) => usage.input + usage.cache_read + usage.cache_write;
export const money = (cost) => (cost === null ? "unknown" : `$${cost.toFixed(cost && cost < 1 ? 4 : 2)}`);
export const seconds = (time) => (time === null ? "–" : time < 1 ? `${Math.round(time * 1000)} ms` : `${time.toFixed(1)} s`);
export const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export function when(time) {
  const date = new Date(time * 1000);
  return date.toDateString() === new Date().toDateString()
    ? date.toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" })
    : date.toLocaleDateString([], { month: "short", day: "numeric" });
}
