// The reader's place in the transcript: either its end, which is then followed, or the message that is in view.

import { $ } from "./dom.js";

const NEAR_PX = 40;

const scroller = $("scroller");
let following = true;
let lastTop = 0;
let lastRoom = 0;

export const isFollowing = () => following;

export function follow(wanted) {
  following = wanted;
  keepAtEnd();
}

function keepAtEnd() {
  lastRoom = scroller.clientHeight;
  if (!following) return;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

/** Make a change, and leave what the reader sees where it is. */
export function keepingPlace(change) {
  const { top, bottom } = scroller.getBoundingClientRect();
  const places = following ? [] : [...$("transcript").children].map((node) => [node, node.getBoundingClientRect()]);
  const inView = places.filter(([, box]) => box.bottom > top && box.top < bottom);
  const wasLeftAlone = scroller.scrollTop === lastTop;
  change();
  if (wasLeftAlone) keepAtEnd();
  const [node, before] = inView.find(([each]) => each.isConnected) ?? [];
  if (!node) return;
  scroller.scrollTop += node.getBoundingClientRect().top - before.top;
  lastTop = scroller.scrollTop;
}

export function reveal(node) {
  scroller.querySelector(".found")?.classList.remove("found");
  if (!node) return;
  for (let each = node; each; each = each.parentElement.closest("details")) each.open = true;
  node.classList.add("found");
  node.tabIndex = -1;
  node.focus({ preventScroll: true });
  const box = node.getBoundingClientRect();
  const frame = scroller.getBoundingClientRect();
  if (box.top < frame.top || box.bottom > frame.bottom) scroller.scrollTop += box.top - frame.top - frame.height / 4;
  following = false;
  lastTop = scroller.scrollTop;
}

scroller.onscroll = () => {
  // The page's own scrolling has already been noted, and says nothing of what the reader wants.
  if (scroller.scrollTop === lastTop) return;
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_PX;
  if (isAtEnd) following = $("elsewhere").hidden;
  // More room, as when an approval has gone, also scrolls up.
  else if (scroller.scrollTop < lastTop && scroller.clientHeight === lastRoom) following = false;
  lastTop = scroller.scrollTop;
};

// The end also leaves the view when the room shrinks, for a tall draft or an approval, and when a picture loads.
const resizing = new ResizeObserver(keepAtEnd);
resizing.observe(scroller);
resizing.observe(scroller.firstElementChild);
