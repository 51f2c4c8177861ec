// @ts-check
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />

// Keeps the page live by fetching it again and applying the differences.

const PAUSE_MS = 2000;
const TIMEOUT_MS = 10000;

/**
 * Changes `node` to match `fresh`. Unchanged parts are left in place, so that
 * the focus, the selection and a click in progress survive.
 * @param {ChildNode} node
 * @param {ChildNode} fresh
 * @returns {void}
 */
function update(node, fresh) {
  if (node.nodeName !== fresh.nodeName) {
    node.replaceWith(fresh);
  } else if (node instanceof Element && fresh instanceof Element) {
    updateAttributes(node, fresh);
    updateChildren(node, fresh);
  } else if (node.nodeValue !== fresh.nodeValue) {
    node.nodeValue = fresh.nodeValue;
  }
}

/**
 * @param {Element} element
 * @param {Element} fresh
 * @returns {void}
 */
function updateAttributes(element, fresh) {
  for (const name of element.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

/**
 * Pairs children by position, after adding and removing rows by their ids.
 * Rows are always in the same order, so no row has to move.
 * @param {Element} element
 * @param {Element} fresh
 * @returns {void}
 */
function updateChildren(element, fresh) {
  /** @type {(node: Node) => string} */
  const idOf = (node) => node instanceof Element ? node.id : "";
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map(idOf));
  for (const child of [...element.childNodes]) {
    if (!ids.has(idOf(child))) child.remove();
  }
  wanted.forEach((child, index) => {
    const present = element.childNodes[index];
    if (present && idOf(present) === idOf(child)) update(present, child);
    else element.insertBefore(child, present ?? null);
  });
  while (element.childNodes.length > wanted.length) element.lastChild?.remove();
}

/** @returns {Promise<void>} */
async function refresh() {
  const address = location.href;
  const response = await fetch(address, {
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const page = new DOMParser().parseFromString(
    await response.text(),
    "text/html",
  );
  const shown = document.querySelector("main");
  const fresh = page.querySelector("main");
  if (!response.ok || !shown || !fresh) throw new Error(response.statusText);
  // The reader may have typed on since this was asked for.
  if (address === location.href) update(shown, fresh);
}

/** @returns {Promise<void>} */
async function refreshOrWarn() {
  const isLive = await refresh().then(() => true, () => false);
  document.getElementById("lost")?.toggleAttribute("hidden", isLive);
}

/**
 * Keeps the search box, the address and the rows in agreement. The address is
 * the one record of the search, so that Back and a reload restore it.
 * @param {HTMLInputElement} box
 * @returns {void}
 */
function searchWhileTyping(box) {
  box.addEventListener("input", () => {
    if (!document.getElementById("routes")) return;
    const address = new URL(location.href);
    address.searchParams.set("find", box.value);
    address.searchParams.delete("page");
    history.replaceState(null, "", address);
    refreshOrWarn();
  });
  addEventListener("pageshow", () => {
    box.value = new URL(location.href).searchParams.get("find") ?? "";
  });
}

/** @returns {Promise<void>} Settles after a pause, or as soon as the tab is shown again. */
function untilNextRefresh() {
  return new Promise((resolve) => {
    document.onvisibilitychange = () => resolve();
    setTimeout(resolve, PAUSE_MS);
  });
}

document.querySelectorAll("input").forEach((input) => {
  if (input.type === "search") searchWhileTyping(input);
});

while (true) {
  await untilNextRefresh();
  if (!document.hidden) await refreshOrWarn();
}
