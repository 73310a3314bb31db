// One open lane: its frames drive the transcript and the controls.

import { call, laneAt, watchLane } from "./api.js";
import { composeFor, showComposer } from "./composer.js";
import { clearControls, showControls } from "./controls.js";
import { showDocuments, showSchedules } from "./details.js";
import { $, report } from "./dom.js";
import { count, money, tokensIn } from "./format.js";
import { Transcript } from "./transcript.js";
import { showTurns } from "./turns.js";

const LEDGER_LINES = 200;
const IMPERSONAL = { tool: "client", signal: "signal", timer: "timer" };

export function showStatus(status) {
  if ($("status").dataset.state === status) return;
  $("status").dataset.state = status;
  $("status").textContent = status.replace("_", " ");
}

/** A wait that needs no person is named for what it awaits, as in the list of sessions. */
function statusOf({ status, pending }) {
  if (status !== "waiting" || !pending.length || !pending.every(({ kind }) => kind in IMPERSONAL)) return status;
  return IMPERSONAL[pending[0].kind];
}

export class OpenLane {
  #watching = null;
  #closed = false;
  #view = null;
  #activity = { last_event: null, lines: [], turns: 0, retry: null };
  #onChange;
  #onRefused;
  #gotView;
  /** Resolves once there is something to show. */
  ready = new Promise((resolve) => (this.#gotView = resolve));

  /** `onChange` is called when a commit may have changed what frames do not carry. */
  constructor(session, name, readOnly, { onChange, onRefused }) {
    Object.assign(this, laneAt(session, name, readOnly));
    this.#onChange = onChange;
    this.#onRefused = onRefused;
    this.transcript = new Transcript(this);
    $("totals").textContent = "";
    showStatus("connecting");
    showTurns([], 0);
    showDocuments({});
    showSchedules([]);
    clearControls();
    composeFor(this);
  }

  entry(id) {
    return call("session.entry", { session: this.session, entry_id: id });
  }

  onSent() {
    if (this.#closed) return;
    this.transcript.showLatest();
    this.#onChange();
  }

  close() {
    this.#closed = true;
    this.unwatch();
    this.transcript.close();
    this.#gotView();
  }

  watch() {
    if (this.#watching || this.#closed || document.hidden) return;
    this.#watching = new AbortController();
    const onLost = (error, isFinal) => (isFinal ? this.#onRefused(error) : showStatus("reconnecting"));
    watchLane({ session: this.session, lane: this.name }, this.#watching.signal, (view) => this.#onView(view), onLost);
  }

  unwatch() {
    this.#watching?.abort();
    this.#watching = null;
  }

  /** Fetch the new lines of the ledger, and the cause of a retry. */
  async loadActivity() {
    const known = this.#activity;
    const news = await this.call("inspector.activity", { after: known.last_event });
    if (this.#closed) return;
    this.#activity = {
      last_event: news.last_event,
      lines: [...known.lines, ...news.lines].slice(-LEDGER_LINES),
      turns: known.turns + news.turns,
      retry: news.retry ?? known.retry,
    };
    showTurns(this.#activity.lines, this.#activity.turns);
    if (this.#view) this.#draw();
  }

  async loadSchedules() {
    const schedules = await this.call("lane.schedules");
    if (!this.#closed) showSchedules(schedules, this.readOnly, () => this.loadSchedules());
  }

  #onView(view) {
    const changed = ["entries", "usage", "status"].some((key) => view[key] !== this.#view?.[key]);
    if (view.documents !== this.#view?.documents) showDocuments(view.documents);
    this.#view = view;
    showStatus(statusOf(view));
    this.#draw();
    this.#gotView();
    if (changed) this.#onChange();
  }

  #draw() {
    const view = this.#view;
    const cost = view.usage.cost === null ? "cost unknown" : money(view.usage.cost);
    $("totals").textContent = `${count(tokensIn(view.usage) + view.usage.output)} tokens · ${cost}`;
    showControls(this, view, this.#activity.retry);
    showComposer(view);
    this.transcript.show(view, this.#activity.lines).catch(report);
  }
}
