// Keeps each [data-live] element current, by reading the page that it names, or else this one.
import { showSignedOut } from "./alerts.js";
import { byId, element } from "./dom.js";

const regions = Map.groupBy(document.querySelectorAll("[data-live]"), (each) => each.dataset.live);
const served = new Map([...regions.values()].flat().map((each) => [each, each.innerHTML]));
const timers = new Map();
const requests = new Map();

export const refresh = () => Promise.all([...regions.keys()].map(read));

async function read(address) {
  clearTimeout(timers.get(address));
  const answer = await load(address);
  if (requests.get(address) !== answer) return; // A later read has begun.
  if (answer.responseURL.startsWith(`${location.origin}/sign-in`)) return showSignedOut();
  const own = regions.get(address);
  const isRead = answer.status === 200 && answer.response;
  own[0].querySelector(":scope > .stale")?.remove();
  if (isRead) for (const region of own) replace(region, answer.response.getElementById(region.id));
  else markStale(own[0], answer.response?.getElementById("refusal")?.textContent);
  readLater(address, isRead ? own[0].dataset.every : 5);
}

function readLater(address, seconds) {
  const due = () => (document.hidden ? readLater(address, 1) : read(address));
  timers.set(address, setTimeout(due, seconds * 1000));
}

// Unlike fetch, this gives a parsed page, so no script here need turn a string into markup.
function load(address) {
  const request = new XMLHttpRequest();
  requests.set(address, request);
  request.open("GET", address || location.href);
  request.setRequestHeader("Accept", "text/html");
  Object.assign(request, { responseType: "document", timeout: 120_000 });
  request.send();
  return new Promise((resolve) => {
    request.onloadend = () => resolve(request);
  });
}

function markStale(region, reason = "The site does not answer.") {
  region.querySelector(":scope > .waiting")?.remove();
  region.append(element("p", { className: "stale note" }, `This is not up to date. ${reason}`));
}

// What the reader has opened, ticked, scrolled, selected or focused stays as it is.
function replace(region, fresh) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && region.contains(selection.anchorNode);
  if (!fresh || fresh.innerHTML === served.get(region) || isSelected) return;
  const focusable = () => [...region.querySelectorAll("a, button, input, summary, [tabindex]")];
  const nameOf = (each) => each.id || each.closest("details")?.id || each.outerHTML;
  const focused = focusable().find((each) => each === document.activeElement);
  const kept = [...region.querySelectorAll("details[id], input[id], [tabindex][id]")].map(
    ({ id, open, checked, scrollTop }) => ({ id, open, checked, scrollTop }),
  );
  served.set(region, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  if (fresh.dataset.every) region.dataset.every = fresh.dataset.every;
  for (const state of kept) Object.assign(byId(state.id) ?? {}, state);
  if (focused) focusable().find((each) => nameOf(each) === nameOf(focused))?.focus({ preventScroll: true });
}

for (const [address, [first]] of regions) readLater(address, address ? 0 : first.dataset.every);
