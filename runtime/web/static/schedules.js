// Input that arrives by itself: all sessions' schedules as a view, and one lane's among its details.

import { call, laneAt } from "./api.js";
import { button, el, inTurn, link, reconcile, set } from "./dom.js";
import { facts, moment, plural } from "./format.js";
import { linkTo } from "./route.js";
import { action } from "./steady.js";

const PAGE = 100;
const UNITS = { day: 86_400, hour: 3600, minute: 60 };

export function schedulesView({ readOnly, onChange }) {
  const body = set(el("div"), { id: "schedules", tabIndex: -1 });
  let limit = PAGE;

  const show = inTurn(async () => {
    const schedules = await call("runtime.schedules", { limit });
    const rows = schedules.map((each) => scheduleItem(each, readOnly, onChange, link("", linkTo({ session: each.session, lane: each.lane }), each.session)));
    if (schedules.length === limit) rows.push(["more", 0, () => button(".more", "Show more", showMore)]);
    if (!schedules.length) rows.push(["none", 0, () => el("p.empty", "Nothing is scheduled.")]);
    reconcile(body, rows);
  });

  function showMore() {
    limit += PAGE;
    return show();
  }

  return { body, options: [], show, isLive: true, isUnfiltered: true };
}

/** An item for `reconcile`. A schedule that is sent often changes only its time, so that is updated in place. */
export function scheduleItem(schedule, readOnly, onChange, place = null) {
  const { session, lane, name, prompt, due } = schedule;

  // The prompt is gone with the schedule, so removing takes a second click, on another button.
  function make() {
    const confirm = action(".quiet.danger", "Remove for good", async () => {
      await laneAt(session, lane).write("lane.unschedule", { name });
      await onChange();
    });
    const ask = button(".quiet", "Remove", () => {
      confirm.hidden = !confirm.hidden;
      ask.textContent = confirm.hidden ? "Remove" : "Keep";
    });
    confirm.hidden = true;
    const heading = el("div.chips", el("strong", name), place, !readOnly && el("span.chips.ending", confirm, ask));
    return el("div.schedule", heading, el("p.text", prompt), el("p.facts"));
  }

  function update(node) {
    const text = facts(rhythm(schedule), `next at ${moment(due)}`);
    if (node.lastChild.textContent !== text) node.lastChild.textContent = text;
  }

  return [JSON.stringify([session, lane, name]), prompt, make, update];
}

function rhythm({ every, cron, timezone }) {
  if (cron) return `${cron} (${timezone})`;
  if (!every) return "Once";
  const [unit, length] = Object.entries(UNITS).find(([, each]) => every % each === 0) ?? ["second", 1];
  return every === length ? `Every ${unit}` : `Every ${plural(every / length, unit)}`;
}
