// Signing in. Only a key that the node has accepted opens the console.

import { useLayoutEffect, useRef } from "preact/hooks";
import { explain } from "../api/errors";
import { probe } from "../api/request";
import { accept, credential, refusal, signOut } from "../api/session";
import { useReading } from "../live/reading";
import { useStore } from "../store";

/** `KEY:SECRET`, alone or in a cluster's URL. */
const CREDENTIAL = /^(?:fabriq:\/\/)?([\w.~+=-]+:[\w.~+=/-]+)(?:@.*)?$/;

function offer(text: string) {
  const offered = CREDENTIAL.exec(text.trim())?.[1];
  if (offered && offered === credential.value) return;
  signOut(offered ? "" : "A key has the form KEY:SECRET.");
  credential.set(offered ?? null);
}

/** Offers a link's key, after taking it out of the address bar and of this entry of the tab's history. */
export function takeKeyFromLink() {
  if (!location.hash.startsWith("#key=")) return;
  const key = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key") ?? "";
  history.replaceState(null, "", location.pathname);
  offer(key);
}

function Checking({ offered }: { offered: string }) {
  const { error } = useReading(offered, async (signal) => {
    const key = await probe(signal);
    if (offered === credential.value) accept(offered, key);
  });
  return error
    ? <p class="notice warn">{explain(error)} The key is not checked yet, and the console keeps trying.</p>
    : <p class="notice muted waiting">Checking the key…</p>;
}

export function Gate() {
  const offered = useStore(credential);
  const reason = useStore(refusal);
  const field = useRef<HTMLInputElement>(null);

  useLayoutEffect(() => {
    document.title = "fabriq";
    field.current?.focus();
  }, []);

  function onSubmit(event: Event) {
    event.preventDefault();
    offer(field.current?.value ?? "");
  }

  return (
    <form id="gate" class="card" onSubmit={onSubmit}>
      <h1 class="brand"><img src="icon.svg" alt="" />Sign in to fabriq</h1>
      <label for="gate-key">Access key, or the cluster's URL</label>
      <input ref={field} id="gate-key" type="password" placeholder="KEY:SECRET" autocomplete="off" required />
      <div id="gate-status" class="stack" role="alert">
        {offered && <Checking key={offered} offered={offered} />}
        {reason && <p class="notice bad">{reason}</p>}
      </div>
      <button class="primary">Sign in</button>
      <p class="muted">
        <code>fabriq dev</code> prints a link that signs you in. A node keeps the URL in <code>client.url</code> in
        its data directory. The key stays in this tab until you close it.
      </p>
    </form>
  );
}
