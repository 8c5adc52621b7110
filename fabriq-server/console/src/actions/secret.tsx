// A secret in an action's report.

import { useState } from "preact/hooks";

export function Secret({ text }: { text: string }) {
  const [label, setLabel] = useState("Copy");
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      setLabel("Copied");
    } catch {
      setLabel("Not copied: select it by hand");
    }
  }
  return <><pre id="secret">{text}</pre><div><button type="button" onClick={copy}>{label}</button></div></>;
}
