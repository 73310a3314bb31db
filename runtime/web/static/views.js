// The views that span all sessions, and the links to them.

import { call } from "./api.js";
import { $, badge, el, fill, link } from "./dom.js";
import { asText, narrowTo, wantedMetadata } from "./filter.js";
import { inboxView } from "./inbox.js";
import { memoryView } from "./memory.js";
import { linkTo } from "./route.js";
import { schedulesView } from "./schedules.js";
import { spendView } from "./spend.js";

// Each makes a `body`, the `options` for its header, and `show`. Only a view that `isLive` is shown anew at each poll.
// One that `isUnfiltered` takes no notice of the filter on metadata.
const VIEWS = { inbox: ["Inbox", inboxView], spend: ["Spend", spendView], schedules: ["Schedules", schedulesView], memory: ["Memory", memoryView] };
const MOST_COUNTED = 100;

const waiting = badge("", "waiting");
const links = new Map(Object.entries(VIEWS).map(([view, [title]]) => [view, link(".item", linkTo({ view }), el("span", title), view === "inbox" && waiting)]));
let open = null;

fill($("views"), [...links.values()]);
$("narrowed").onclick = () => narrowTo({});

/** Show the view that the address names, or none for a session. */
export function openView(place, context) {
  let name = Object.hasOwn(VIEWS, place.view) ? place.view : "inbox";
  if (place.session) name = null;
  for (const [each, anchor] of links) anchor.ariaCurrent = each === name ? "page" : null;
  $("overview").hidden = !name;
  if (name !== open?.name) {
    open = name && { name, ...VIEWS[name][1](context) };
    $("view-title").textContent = VIEWS[name]?.[0] ?? "";
    fill($("view-options"), open?.options);
    fill($("view"), open?.body);
  }
  if (name) document.title = `${VIEWS[name][0]} · Lanework`;
}

export async function showViews({ isPoll = false } = {}) {
  const metadata = wantedMetadata();
  const filter = asText(metadata);
  $("narrowed").hidden = !filter || Boolean(open?.isUnfiltered);
  $("narrowed").textContent = `${filter} ×`;
  const [count] = await Promise.all([call("inspector.waiting", { metadata }), (open?.isLive || !isPoll) && open?.show()]);
  waiting.textContent = count < MOST_COUNTED ? count || "" : `${MOST_COUNTED - 1}+`;
}
