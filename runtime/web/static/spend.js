// What was spent, by day and by a key of the sessions' metadata.

import { call } from "./api.js";
import { choice, el, field, fill, inTurn, set, table } from "./dom.js";
import { wantedMetadata } from "./filter.js";
import { count, facts, money, plural } from "./format.js";

const SPANS = { 1: "Today", 7: "7 days", 30: "30 days", 90: "90 days" };
const QUOTA_KEYS = 20;
const COLUMNS = ["Requests", "Tokens", "Cost"];

export function spendView() {
  const body = set(el("div"), { id: "spend" });
  const span = choice("Span", SPANS, () => show());
  const per = set(field("input", "By key"), { onchange: () => show() });
  const known = set(el("datalist"), { id: "metadata-keys" });
  span.value = 7;
  per.setAttribute("list", known.id);
  const suggested = suggestKey(per, known);

  const show = inTurn(async () => {
    fill(body, el("p.empty", "Adding up…"));
    try {
      await suggested;
      const days = lastDays(Number(span.value));
      const key = per.value.trim() || null;
      const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
      const spent = await call("inspector.spend", { since: days[0] / 1000, per: key, metadata: wantedMetadata(), timezone });
      // A server that keeps tenants apart refuses this.
      const quotas = await call("runtime.quota_usages", { limit: QUOTA_KEYS }).catch(() => []);
      const spending = spent.days.length ? sections(spent, days, key) : el("p.empty", "Nothing was spent in this time.");
      fill(body, spending, quotas.length > 0 && quotaSection(quotas));
    } catch (error) {
      fill(body, el("p.notice.failed", error.message));
    }
  });

  return { body, options: [span, per, known], show };
}

/** Offer the keys that the newest sessions have. Only "tenant" is chosen unasked, or a key that stands alone. */
async function suggestKey(input, list) {
  const sessions = await call("runtime.sessions", { limit: 50 }).catch(() => []);
  const keys = [...new Set(sessions.flatMap((info) => Object.keys(info.metadata)))];
  fill(list, keys.map((key) => el("option", key)));
  input.value ||= keys.find((key) => key === "tenant" || keys.length === 1) ?? "";
}

/** The local midnights, oldest first. */
function lastDays(length) {
  const now = new Date();
  return Array.from({ length }, (_, index) => new Date(now.getFullYear(), now.getMonth(), now.getDate() - length + 1 + index));
}

const isoDate = (date) => [date.getFullYear(), date.getMonth() + 1, date.getDate()].map((part) => String(part).padStart(2, "0")).join("-");
const cells = ({ requests, tokens, cost, unpriced }) => [count(requests), count(tokens), `${unpriced ? "≥ " : ""}${money(cost)}`];

function coloured(node, series) {
  node.style.setProperty("--series", `var(--series-${series}, var(--series-rest))`);
  return node;
}

function sections({ total, days, keys, key_count: keyCount }, dates, per) {
  const figures = cells(total).map((text, index) => el("div", el("dt", COLUMNS[index]), el("dd", text)));
  const name = (key) => (key === null ? el("span.facts", `No ${per}`) : el("bdi", typeof key === "string" ? key : JSON.stringify(key)));
  const keyRows = keys.map((each, index) => [[coloured(el("span.swatch"), index), name(each.key)], ...cells(each)]);
  return [
    el("dl.figures", figures.reverse()),
    total.unpriced > 0 && el("p.warning", `The cost leaves out ${plural(total.unpriced, "line")} of the ledger with no known price.`),
    dates.length > 1 && chart(days, dates.map(isoDate), total.cost > 0 ? "cost" : "tokens"),
    per && el("section", el("h3", keyCount > keys.length ? `The dearest ${keys.length} of ${count(keyCount)}` : `By ${per}`), table([per, ...COLUMNS], keyRows)),
    el("section", el("h3", "By day"), table(["Day", ...COLUMNS], days.toReversed().map((each) => [each.day, ...cells(each)]))),
  ];
}

function quotaSection(usages) {
  const rows = usages.map(({ quota, key, cost, tokens, running, waiting }) => [
    facts(quota.name, key, ...Object.entries(quota.where ?? {}).map((pair) => pair.join("=")), quota.period && `this ${quota.period}`),
    facts(
      quota.cost !== null && `${money(cost)} of ${money(quota.cost)}`,
      quota.tokens !== null && `${count(tokens)} of ${count(quota.tokens)} tokens`,
      quota.concurrent !== null && `${running} of ${quota.concurrent} running`,
      waiting && `${count(waiting)} in line`,
    ),
  ]);
  return set(el("section.prose", el("h3", "Quotas, for all sessions, the dearest keys first"), table(["Quota", "Used"], rows)), { id: "quotas" });
}

/** The tables hold the same figures, so a screen reader is spared the chart. */
function chart(days, dates, measure) {
  const shown = measure === "cost" ? money : (tokens) => plural(tokens, "token");
  const highest = Math.max(...days.map((each) => each[measure]));
  const bars = dates.map((date) => {
    const day = days.find((each) => each.day === date);
    if (!day?.[measure]) return el("div");
    const parts = day.parts.map((part) => part[measure]);
    const rest = day[measure] - parts.reduce((sum, part) => sum + part, 0);
    const pieces = [...parts, rest].map((part, index) => {
      const piece = coloured(el("span"), index < parts.length ? index : "rest");
      piece.style.flexGrow = Math.max(0, part / day[measure]) * 100;
      return piece;
    });
    const bar = set(el("div", pieces), { title: `${date}: ${shown(day[measure])}` });
    bar.style.height = `${(100 * day[measure]) / highest}%`;
    return bar;
  });
  const axis = el("div.line.facts", el("span", dates[0]), el("span", dates.at(-1)));
  return set(el("figure", el("div.facts", shown(highest)), el("div.bars", bars), axis), { ariaHidden: "true" });
}
