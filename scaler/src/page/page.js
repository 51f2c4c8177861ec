// @ts-check
/// <reference lib="dom" />

const PAUSE_MS = 2000;
const TIMEOUT_MS = 10000;

/** @returns {boolean} Whether new content would take a selection or the keyboard's place away. */
function isInUse() {
  return document.getSelection()?.isCollapsed === false ||
    document.querySelector("main :focus-visible") !== null;
}

/** @returns {Promise<void>} */
async function refresh() {
  const response = await fetch(location.href, {
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const page = new DOMParser().parseFromString(
    await response.text(),
    "text/html",
  );
  const fresh = page.querySelector("main");
  if (!response.ok || !fresh) throw new Error(response.statusText);
  if (isInUse()) return;
  const left = document.querySelector(".sheet")?.scrollLeft;
  document.querySelector("main")?.replaceWith(fresh);
  document.querySelector(".sheet")?.scrollTo({ left });
}

while (true) {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  if (document.hidden) continue;
  const isLive = await refresh().then(() => true, () => false);
  document.getElementById("lost")?.toggleAttribute("hidden", isLive);
}
