import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test, type TestContext } from "node:test";

import { AgentFiles } from "../src/review/agent-files";
import { Document, Range, tabs } from "./fake-vscode";

const TEXT = "one\ntwo\nthree\n";

async function readByTheAgent(context: TestContext) {
  const folder = mkdtempSync(join(tmpdir(), "agent-files-"));
  context.after(() => rmSync(folder, { recursive: true }));
  const path = join(folder, "a.txt");
  writeFileSync(path, TEXT);
  const document = new Document(path, TEXT);
  const files = new AgentFiles({ deciding: 0, reportSave: () => undefined });
  assert.equal(await files.read(path), TEXT);
  return { path, document, read: () => files.read(path), write: (text: string) => files.write(path, text, TEXT) };
}

test("a write keeps what was typed since the agent read the file", async (context) => {
  const { document, read, write } = await readByTheAgent(context);
  document.replace(new Range(2, 5, 2, 5), ", typed");
  await read(); // as the review does meanwhile
  await write("ONE\ntwo\nthree\n");
  assert.equal(document.getText(), "ONE\ntwo\nthree, typed\n");
});

test("a write to a line that was just typed in is refused", async (context) => {
  const { document, write } = await readByTheAgent(context);
  document.replace(new Range(0, 3, 0, 3), ", typed");
  await assert.rejects(write("ONE\ntwo\nthree\n"), /just changed the same lines/);
  assert.equal(document.getText(), "one, typed\ntwo\nthree\n");
});

test("a key that came during a save is kept, though VS Code calls the document clean", async (context) => {
  const { document, read, write } = await readByTheAgent(context);
  document.replace(new Range(2, 5, 2, 5), "!");
  document.isDirty = false;
  tabs.push({ input: document, isDirty: true });
  context.after(() => tabs.pop());
  assert.equal(await read(), "one\ntwo\nthree!\n");
  await write("ONE\ntwo\nthree\n");
  assert.equal(document.getText(), "ONE\ntwo\nthree!\n");
});

test("a document that is behind the disk is neither read nor saved", async (context) => {
  const { path, document, read, write } = await readByTheAgent(context);
  writeFileSync(path, "newer\n");
  assert.equal(await read(), "newer\n");
  await write("newest\n");
  assert.deepEqual([readFileSync(path, "utf8"), document.getText()], ["newest\n", TEXT]);
});
