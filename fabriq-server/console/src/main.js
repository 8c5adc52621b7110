// Signs in and out, and opens the page that the address names.

import { read, session } from "./api.js";
import { clusterPage } from "./cluster-page.js";
import { deadLetters } from "./dead-letters.js";
import { byId, patch } from "./dom.js";
import { watchHealth } from "./health.js";
import { forget } from "./history.js";
import { queueList, rewind } from "./queue-list.js";
import { queuePage } from "./queue-page.js";

const ROUTE = /^#\/(queues|dead-letters|cluster)(?:\/([\w-][\w.-]*))?$/;
/** `KEY:SECRET`, alone or in a cluster's URL. */
const CREDENTIAL = /^(?:fabriq:\/\/)?([\w.~+=-]+:[\w.~+=/-]+)(?:@.*)?$/;

const field = /** @type {HTMLInputElement} */ (byId("gate-key"));
let visit = new AbortController();
let page = new AbortController();

function openPage() {
  page.abort();
  page = new AbortController();
  const signal = AbortSignal.any([visit.signal, page.signal]);
  const [, section = "queues", name] = ROUTE.exec(location.hash) ?? [];
  let content;
  if (section === "cluster") content = clusterPage(signal);
  else if (section === "dead-letters") content = deadLetters(name, signal);
  else content = name ? queuePage(name, signal) : queueList(signal);
  byId("page").replaceChildren(...content);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  document.title = `${name ?? document.querySelector("main h1")?.textContent} · fabriq`;
}

function signOut(reason = "") {
  visit.abort();
  session.credential = null;
  forget();
  rewind();
  patch(byId("page"));
  patch(byId("gate-error"), reason);
  byId("shell").hidden = true;
  byId("gate").hidden = false;
  document.title = "fabriq";
  field.focus();
}

/** @param {string} text */
async function signIn(text) {
  const credential = CREDENTIAL.exec(text.trim())?.[1];
  if (!credential) return signOut("A key has the form KEY:SECRET.");
  visit.abort();
  const { signal } = visit = new AbortController();
  session.credential = credential;
  // Only a refusal keeps the console shut. A cluster in trouble is when it is wanted most.
  const key = await read("key", signal).catch(() => undefined);
  if (signal.aborted) return;
  session.key = key;
  field.value = "";
  byId("gate").hidden = true;
  byId("shell").hidden = false;
  watchHealth(signal);
  openPage();
}

/** Signs in with a link's key, after taking it out of the address bar and of this entry of the tab's history. */
function followKeyLink() {
  if (!location.hash.startsWith("#key=")) return false;
  const key = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key") ?? "";
  history.replaceState(null, "", location.pathname);
  signIn(key);
  return true;
}

session.onDenied = () =>
  signOut(session.key ? "This key is no longer accepted. It may have been revoked." : "That key was not accepted.");

byId("sign-out").addEventListener("click", () => signOut());

byId("gate").addEventListener("submit", (event) => {
  event.preventDefault();
  patch(byId("gate-error"));
  signIn(field.value);
});

addEventListener("hashchange", () => {
  if (followKeyLink() || byId("shell").hidden) return;
  openPage();
  byId("page").focus({ preventScroll: true });
  scrollTo(0, 0);
});

addEventListener("keydown", (event) => {
  const filter = document.getElementById("filter");
  if (event.key !== "/" || !filter || event.target === filter) return;
  event.preventDefault();
  filter.focus();
});

if (!followKeyLink()) {
  if (session.credential) signIn(session.credential);
  else signOut();
}
