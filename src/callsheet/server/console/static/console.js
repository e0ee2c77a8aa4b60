// Keeps a page up to date by fetching it again and changing only what differs. Every page works without this.

const FULL_REFRESH_EVERY = 10; // polls: times and workers change without an event
const page = document.getElementById("page");
let latest = 0;
let hasMoved = false; // the address has changed, and the page has yet to follow

function localize(root) {
  const lang = document.documentElement.lang;
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    time.title = date.toLocaleString(lang);
    if ("clock" in time.dataset) time.textContent = date.toLocaleTimeString(lang, { hour12: false });
  }
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // what is open is the reader's choice
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if ("partial" in old.dataset) return; // what is there stays until the whole has come
  if (old.type === "range" && !old.matches(":active")) old.value = fresh.getAttribute("value");
  const named = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const [id, child] of named) if (!wanted.has(id)) child.remove();
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const alike = next && !next.id && next.nodeName === child.nodeName ? next : null;
    const twin = child.id ? named.get(child.id) : alike;
    // Moving an element would take its focus away, so what stands before it goes instead.
    while (twin && next && next !== twin) {
      const stale = next;
      next = next.nextSibling;
      stale.remove();
    }
    if (twin && twin === next) next = next.nextSibling;
    else old.insertBefore(twin ?? child, next);
    if (twin) morph(twin, child);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

// Gives false if the answer was not this page. An answer that a later request has overtaken is dropped.
async function load(url, headers = {}) {
  const ticket = ++latest;
  const response = await fetch(url, { headers });
  const text = await response.text();
  if (ticket !== latest || response.status === 204) return true;
  if (response.redirected) location.assign(response.url);
  if (!response.ok || response.redirected) return false;
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("page");
  localize(fresh);
  morph(page, fresh);
  hasMoved = false;
  return true;
}

function isPartial() {
  return page.querySelector("[data-partial]");
}

// A large run's page first comes without the counts that are slow to make.
async function refresh(headers) {
  const url = new URL(location.href);
  if (page.dataset.seq) url.searchParams.set("whole", "true");
  document.getElementById("offline").hidden = await load(url, headers).catch(() => false);
}

async function go(url, method) {
  history[method](null, "", url);
  hasMoved = true;
  if (!(await load(url).catch(() => false))) location.reload();
  else if (isPartial()) refresh();
}

function isBusy() {
  const selection = getSelection();
  return document.hidden || !selection.isCollapsed || page.querySelector(":active, .tick :checked, select:focus");
}

async function keepLive() {
  if (isPartial()) await refresh();
  for (let polls = 1, took = 0; ; polls++) {
    // A page that is slow to make is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(Number(page.dataset.live ?? 1000), 5 * took)));
    if (!page.dataset.live || isBusy()) continue;
    const isKnown = page.dataset.seq && polls % FULL_REFRESH_EVERY && !isPartial() && !hasMoved;
    const began = performance.now();
    await refresh(isKnown ? { "Callsheet-Seq": page.dataset.seq } : {});
    took = Math.min(performance.now() - began, 3000);
  }
}

document.addEventListener("click", async (event) => {
  const menu = document.querySelector(".menu");
  if (!menu.contains(event.target)) menu.open = false;
  const link = event.target.closest("a[data-swap]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const url = new URL(link.getAttribute("href"), location.href);
  await go(url, "pushState");
  // Where the inspector is below the graph, it would change out of sight.
  if (url.hash && matchMedia("(max-width: 960px)").matches) document.querySelector(url.hash)?.scrollIntoView();
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits]")) target.form.requestSubmit();
  if (target.type === "range") go(`run?${new URLSearchParams(new FormData(target.form))}`, "replaceState");
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "Escape") document.querySelector(".menu").open = false;
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

addEventListener("popstate", () => page.dataset.seq && go(location.href, "replaceState"));

const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}
localize(page);
keepLive();
