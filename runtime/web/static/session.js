// One open lane: its frames drive the transcript, and each commit refreshes the tree and the turns.

import { call, watchLane } from "./api.js";
import { showControls } from "./controls.js";
import { $, count, el, money, reconcile, report, tokensIn } from "./dom.js";
import { linkTo } from "./route.js";
import { showTranscript } from "./transcript.js";
import { nodeOf, showEntry, showTree } from "./tree.js";
import { showTurns } from "./turns.js";

const PAGE = 500;
const PANES = ["transcript", "partial", "tasks", "outcome", "pending", "queue", "turns", "tree"];

export class OpenLane {
  #window = 100;
  #watching = new AbortController();
  #closed = false;
  #view = null;
  #ledger = [];
  #lastEvent = null;
  #nodes = [];
  #refreshing = false;
  #stale = false;

  constructor(session, name, readOnly) {
    Object.assign(this, { session, name, readOnly });
  }

  call(method, params) {
    return call(method, { session: this.session, lane: this.name, ...params });
  }

  async open(entry) {
    for (const id of PANES) reconcile($(id), []);
    $("composer").hidden = $("earlier").hidden = true;
    $("title").textContent = this.session;
    $("totals").textContent = "";
    this.#setStatus("connecting");
    $("earlier").onclick = () => ((this.#window *= 2), this.watch());
    $("lanes").onchange = () => (location.hash = linkTo({ session: this.session, lane: $("lanes").value }));
    const { lanes } = await call("session.info", { session: this.session });
    this.name ??= lanes.includes("main") ? "main" : (lanes[0] ?? "main");
    if (!lanes.length && !this.readOnly) await this.call("lane.open");
    this.watch();
    if (entry) await showEntry(this, entry);
  }

  close() {
    this.#closed = true;
    this.#watching.abort();
  }

  /** A hidden tab lets its stream go, since a browser allows only six connections to one server. */
  watch() {
    this.#watching.abort();
    if (this.#closed || document.hidden || !this.name) return;
    this.#watching = new AbortController();
    const query = { session: this.session, lane: this.name, window: this.#window };
    watchLane(query, this.#watching.signal, (view) => this.#onView(view), (error) => {
      this.#setStatus(error.type ? error.type.replaceAll("_", " ") : "reconnecting");
    });
  }

  /** Fetch what frames do not carry. Calls that come meanwhile make one more round. */
  async refresh() {
    this.#stale = true;
    if (this.#refreshing || !this.#view) return;
    this.#refreshing = true;
    try {
      while (this.#stale && !this.#closed) {
        this.#stale = false;
        await this.#fetchDetails();
      }
    } finally {
      this.#refreshing = false;
    }
  }

  async #fetchDetails() {
    const session = this.session;
    const info = await call("session.info", { session });
    if (info.last_event === this.#lastEvent && info.lanes.length === $("lanes").length) return;
    const [lanes, labels, lines] = await Promise.all([
      call("session.lanes", { session }),
      call("session.labels", { session }),
      this.#lastEvent === null ? call("session.ledger", { session }) : call("session.past_events", { session, after: this.#lastEvent }),
    ]);
    const known = this.#ledger.at(-1)?.seq ?? 0;
    this.#ledger = this.#ledger.concat(lines.filter((line) => line.type === "usage" && line.lane === this.name && line.seq > known));
    if (this.#closed) return;
    $("title").textContent = info.name ?? info.id;
    $("lanes").replaceChildren(...lanes.map(({ name }) => Object.assign(el("option", name), { value: name })));
    $("lanes").value = this.name;
    showTurns(this.#ledger);
    this.#draw();
    for (let page; !this.#closed && (!page || page.length === PAGE); ) {
      page = await call("session.entries", { session, after: this.#nodes.at(-1)?.seq ?? 0, limit: PAGE });
      this.#nodes.push(...page.map(nodeOf));
    }
    this.#lastEvent = info.last_event;
    if (!this.#closed) showTree(this, this.#nodes, lanes, labels);
  }

  #onView(view) {
    const changed = view.entries !== this.#view?.entries || view.usage !== this.#view.usage;
    this.#view = view;
    this.#setStatus(view.status);
    this.#draw();
    if (changed) this.refresh().catch(report);
  }

  #draw() {
    const view = this.#view;
    const scroller = $("scroller");
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    const cost = view.usage.cost === null ? "cost unknown" : money(view.usage.cost);
    $("totals").textContent = `${count(tokensIn(view.usage) + view.usage.output)} tokens · ${cost}`;
    showTranscript(this, view, this.#ledger);
    showControls(this, view);
    if (atEnd) scroller.scrollTop = scroller.scrollHeight;
  }

  #setStatus(status) {
    $("status").textContent = $("status").dataset.state = status;
  }
}
