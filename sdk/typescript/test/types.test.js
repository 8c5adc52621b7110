// What the package's declarations accept and reject.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import ts from "typescript";

const PROGRAM = `
import type { Handler } from "../dist/index.js";
declare function save(): Promise<void>;
export const handlers: Handler[] = [
  save,
  () => null,
  () => Promise.all([save(), save()]),
  () => ({ to: "a", body: "" }),
  async (task) => [task.key ? { to: "a", body: "" } : undefined],
  // @ts-expect-error
  async () => ({ queue: "a", body: "" }),
  // @ts-expect-error
  () => [{ to: "a" }],
  // @ts-expect-error
  (task) => task.text,
  // @ts-expect-error
  () => [save()],
];`;

test("a handler's type rejects what is not an output", () => {
  const file = fileURLToPath(new URL("handlers.ts", import.meta.url));
  const options = { strict: true, skipLibCheck: true, module: ts.ModuleKind.NodeNext };
  const host = ts.createCompilerHost(options);
  host.readFile = (name) => (name === file ? PROGRAM : ts.sys.readFile(name));
  const faults = ts.getPreEmitDiagnostics(ts.createProgram([file], options, host));
  assert.equal(ts.formatDiagnostics(faults, host), "");
});
