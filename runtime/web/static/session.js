// One open session: which of its lanes is shown, and all that frames do not carry.

import { call, sleep } from "./api.js";
import { composeFor } from "./composer.js";
import { clearControls, showPolicy } from "./controls.js";
import { showMetadata } from "./details.js";
import { $, el, inTurn, reconcile, set } from "./dom.js";
import { OpenLane, showStatus } from "./lane.js";
import { linkTo } from "./route.js";
import { isSummaryLane, Tree } from "./tree.js";

// A busy lane commits many times a second, and each look at the session costs the server several reads.
const BETWEEN_LOOKS_MS = 250;
const REFUSALS = { session_not_found: "not found", not_found: "not found", forbidden: "forbidden", invalid_params: "not found", storage_error: "unreadable" };

export class OpenSession {
  #readOnly;
  #place = {};
  #tree;
  #lane = null;
  #lanes = [];
  #labels = {};
  #shownVersion = null;
  #created = null;
  #isLost = false;
  #closed = false;

  constructor(id, readOnly) {
    this.id = id;
    this.#readOnly = readOnly;
    this.#tree = new Tree(id);
    this.#setTitle(id);
    showMetadata({});
    this.#showRefusal("Loading…", "connecting");
  }

  close() {
    this.#closed = true;
    this.#lane?.close();
  }

  /** Show the lane and the entry that the address names. */
  async go(place) {
    this.#place = place;
    const isStale = () => this.#closed || this.#place !== place;
    try {
      const lanes = await this.#call("session.lanes");
      if (place.entry) await this.#loadTree();
      if (isStale()) return;
      const [name, branch] = place.entry ? this.#find(place) : [place.lane ?? usualLane(lanes)];
      const exists = lanes.some((each) => each.name === name);
      if (place.lane && !exists) throw missing(`This session has no lane "${name}".`);
      const lane = this.#openLane(name);
      if (exists) lane.watch();
      this.refresh().catch(() => {});
      if (!place.entry) return await lane.transcript.showLatest();
      await lane.ready;
      if (!isStale()) await lane.transcript.land(place.entry, branch);
    } catch (error) {
      if (!isStale()) this.#lose(error);
    }
  }

  /** The lane to show an entry in, and a branch through it. A lane that has left the entry behind will also do. */
  #find({ lane: wanted, entry }) {
    if (!this.#tree.has(entry)) throw missing("This session has no such entry.");
    const first = wanted ?? this.#lane?.name ?? usualLane(this.#lanes);
    const lanes = this.#lanes.toSorted((one, other) => (other.name === first) - (one.name === first));
    for (const { name, tip } of lanes) {
      const branch = this.#tree.branchTo(tip);
      if (branch.includes(entry)) return [name, branch];
    }
    return [first, this.#tree.branchTo(this.#tree.leafBelow(entry))];
  }

  #openLane(name) {
    if (this.#lane?.name === name) return this.#lane;
    this.#lane?.close();
    this.#isLost = false;
    this.#shownVersion = null;
    $("missing").hidden = true;
    $("scroller").hidden = $("lanes").hidden = $("details").hidden = false;
    this.#lane = new OpenLane(this.id, name, this.#readOnly, {
      onChange: () => this.refresh().catch(() => {}),
      onRefused: (error) => this.#lose(error),
    });
    return this.#lane;
  }

  /** Called every little while, and when the tab is hidden or shown. */
  async poll() {
    // A hidden tab lets its stream go, since a browser allows only six connections to one server.
    if (document.hidden) this.#lane?.unwatch();
    else if (this.#isLost) this.go(this.#place);
    else await this.refresh();
  }

  /** Fetch what frames do not carry. */
  refresh = inTurn(async () => {
    const lane = this.#lane;
    if (!lane || this.#closed) return;
    try {
      await this.#showNews(lane);
    } catch (error) {
      if (error.type !== "session_not_found" || lane !== this.#lane || this.#closed) throw error;
      this.#lose(error);
    }
    await sleep(BETWEEN_LOOKS_MS);
  });

  async #showNews(lane) {
    const info = await this.#call("session.info");
    const isCurrent = () => lane === this.#lane && !this.#closed;
    if (!isCurrent()) return;
    this.#created ??= info.created;
    if (info.created !== this.#created) throw set(new Error("The session was deleted."), { type: "session_not_found" });
    // Looking at a session makes no lane. The first message does.
    const exists = info.lanes.includes(lane.name);
    if (!exists) showStatus("idle");
    else lane.watch();
    const version = JSON.stringify([info.last_event, info.lanes, this.#place.entry]);
    if (version === this.#shownVersion) return;
    this.#setTitle(info.name ?? info.id);
    showMetadata(info.metadata);
    const names = exists ? info.lanes.filter((name) => name === lane.name || !isSummaryLane(name)) : [lane.name];
    reconcile($("lanes"), names.map((name) => [name, 0, () => set(el("option", name), { value: name })]));
    $("lanes").value = lane.name;
    $("lanes").onchange = () => (location.hash = linkTo({ session: this.id, lane: $("lanes").value }));
    const policy = await this.#call("session.approval_policy");
    if (!isCurrent()) return;
    showPolicy(lane, policy, this.refresh);
    const showTree = () => isCurrent() && this.#tree.show(lane.name, this.#lanes, this.#labels, this.#place.entry);
    await Promise.all([this.#loadTree().then(showTree), exists && lane.loadActivity(), exists && lane.loadSchedules()]);
    if (isCurrent()) this.#shownVersion = version;
  }

  /** The lanes are read first, so that the tree is sure to hold their tips. */
  #loadTree = inTurn(async () => {
    const [lanes, labels] = await Promise.all([this.#call("session.lanes"), this.#call("session.labels")]);
    await this.#tree.load();
    this.#lanes = lanes;
    this.#labels = labels;
  });

  /** There is nothing to show or to send to. Each poll looks again, since that may change. */
  #lose(error) {
    this.#isLost = true;
    this.#lane?.close();
    this.#lane = null;
    // Another session may be made under the same id.
    if (error.type === "session_not_found") {
      this.#tree = new Tree(this.id);
      this.#created = null;
    }
    const gone = error.type === "session_not_found" && `There is no session "${this.id}". It may have been deleted.`;
    this.#showRefusal(gone || error.message, REFUSALS[error.type] ?? "reconnecting");
  }

  #showRefusal(text, status) {
    $("missing").textContent = text;
    $("missing").hidden = false;
    $("scroller").hidden = $("lanes").hidden = true;
    $("details").hidden = status !== "connecting";
    $("totals").textContent = "";
    showStatus(status);
    clearControls();
    composeFor(null);
  }

  #setTitle(title) {
    $("title").textContent = title;
    document.title = `${title} · Lanework`;
  }

  #call(method) {
    return call(method, { session: this.id });
  }
}

/** A lane that works for another is never the one to begin with. */
function usualLane(lanes) {
  const names = lanes.filter((each) => !each.parent).map((each) => each.name);
  return names.includes("main") ? "main" : (names[0] ?? "main");
}

const missing = (message) => set(new Error(message), { type: "not_found" });
