const REFRESH_INTERVAL = 2000; // between refreshes, in ms
const STALE_AGE = 3 * REFRESH_INTERVAL;
const TIMEOUT = 10000;

const byId = (id) => document.getElementById(id);
let lastRequestId = 0; // the number of the last request, whose answer alone is shown
let shownAt = Date.now();
let failed = false;
let paused = false;
let pressed = false;
let selection = null; // read once for a patch, since each reading lays the page out

// loadPage returns the page as the server has it now, or null. A proxy's page is not ours.
async function loadPage(options) {
  const requestId = ++lastRequestId;
  let page = null;
  try {
    const response = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(TIMEOUT), ...options });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // The notice says so.
  }
  if (!page?.querySelector("main#fusebox")) page = null;
  if (requestId === lastRequestId) showPage(page);
  return page;
}

function showPage(page) {
  failed = !page;
  // A row must not move between a press and its release.
  if (page && !pressed) {
    [shownAt, paused, selection] = [Date.now(), false, findSelectedNode()];
    for (const id of ["summary", "fusebox"]) patchNode(byId(id), page.getElementById(id));
  }
  updateNotice();
}

// patchNode makes node like fresh and keeps every node that it can, since focus,
// selection and scrolling all refer to nodes.
function patchNode(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node === selection) {
    paused = true;
  } else if (node.nodeType === Node.ELEMENT_NODE) {
    patchAttributes(node, fresh);
    patchChildren(node, fresh);
  } else {
    node.data = fresh.data;
  }
}

function patchAttributes(node, fresh) {
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
}

function patchChildren(parent, fresh) {
  const old = indexChildren(parent);
  const children = [...indexChildren(fresh)].map(([key, child]) => {
    const kept = old.get(key);
    if (old.delete(key)) patchNode(kept, child);
    return kept ?? child;
  });
  for (const removed of old.values()) removed.remove();
  // A node that is moved loses focus and selection, so the others move around it.
  const inUse = (child) => child.contains(document.activeElement) || child.contains(selection);
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next || inUse(child)) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

// indexChildren names a child by its key, and by its index among others of its kind.
function indexChildren(parent) {
  const children = new Map();
  const seen = new Map();
  for (const child of parent.childNodes) {
    const kind = child.id || child.dataset?.key || child.nodeName;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    children.set(`${seen.get(kind)} ${kind}`, child);
  }
  return children;
}

// findSelectedNode returns the smallest node that holds all the selected text, or null.
function findSelectedNode() {
  const selection = getSelection();
  return selection.isCollapsed ? null : selection.getRangeAt(0).commonAncestorContainer;
}

function updateNotice() {
  const age = Date.now() - shownAt;
  const stale = failed || age > STALE_AGE;
  let text = "";
  if (stale) text = failed ? "Not refreshing: the server does not answer." : "Not refreshing.";
  else if (paused && findSelectedNode()) text = "Paused: the selected text is not being updated.";
  const status = byId("notice").firstChild;
  if (status.textContent !== text) status.textContent = text;
  byId("age").textContent = stale ? `This data is ${formatDuration(age)} old.` : "";
  byId("notice").hidden = !text;
  document.body.classList.toggle("stale", stale);
}

function formatDuration(ms) {
  const seconds = Math.round(ms / 1000);
  return seconds < 120 ? `${seconds}s` : `${Math.floor(seconds / 60)}m`;
}

async function refreshPeriodically() {
  if (!document.hidden) await loadPage();
  setTimeout(refreshPeriodically, REFRESH_INTERVAL);
}

function applyFilter(text) {
  const url = new URL(location.href);
  if (text) url.searchParams.set("q", text);
  else url.searchParams.delete("q");
  history.replaceState(null, "", url);
  loadPage();
}

async function submitControl(event) {
  event.preventDefault();
  const result = byId("result");
  [result.textContent, result.className] = ["Sending…", ""];
  const page = await loadPage({ method: "POST", body: new URLSearchParams(new FormData(event.target, event.submitter)) });
  const answer = page?.getElementById("result");
  result.textContent = answer?.textContent ?? "No answer from the server: that may or may not have been done.";
  result.className = answer?.className ?? "bad";
}

byId("filter").addEventListener("input", (event) => applyFilter(event.target.value));
byId("controls")?.addEventListener("submit", submitControl);
byId("fusebox").addEventListener("click", (event) => {
  if (!event.target.matches(".pick") || findSelectedNode()) return;
  byId("host").value = event.target.textContent;
  byId("controls").scrollIntoView({ block: "nearest" });
  // A keyboard user's focus would be left off screen.
  if (event.detail === 0) byId("host").focus({ preventScroll: true });
});
addEventListener("pointerdown", (event) => (pressed = event.button === 0));
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, () => (pressed = false));
document.addEventListener("visibilitychange", () => document.hidden || loadPage());
setInterval(updateNotice, REFRESH_INTERVAL / 2);
setTimeout(refreshPeriodically, REFRESH_INTERVAL);
