/** code-server allows proposed APIs and desktop VS Code does not, so only these tests would notice one. */

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { test } from "node:test";

import manifest from "../package.json";
import { locateAgent } from "../src/agent/locate";
import { page } from "../src/chat/page";

const SOURCE = join(__dirname, "..", "src");
const files = readdirSync(SOURCE, { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".ts"));
const source = files.map((name) => readFileSync(join(SOURCE, name), "utf8")).join("\n");

test("the manifest asks for nothing that is proposed", () => {
  const { contributes } = manifest;
  const stablePoints = [
    "viewsContainers",
    "views",
    "configuration",
    "configurationDefaults",
    "commands",
    "keybindings",
    "menus",
  ];
  const stableMenus = ["view/title", "editor/title", "editor/context", "explorer/context", "commandPalette"];
  assert.doesNotMatch(Object.keys(manifest).join(), /propos/i);
  assert.deepEqual(Object.keys(contributes), stablePoints);
  assert.deepEqual(Object.keys(contributes.menus), stableMenus);
  assert.deepEqual(Object.keys(contributes.viewsContainers), ["activitybar"]);
});

test("the types are the stable ones of the oldest VS Code that is supported, and nothing adds to them", () => {
  assert.equal(manifest.engines.vscode, `^${manifest.devDependencies["@types/vscode"]}`);
  assert.deepEqual(
    files.filter((name) => name.endsWith(".d.ts")),
    [],
  );
  assert.doesNotMatch(source, /declare module|vscode\.proposed|as unknown as|@ts-|eslint-disable|executeCommand\("_/);
});

test("every version is pinned, since there is no lock file", () => {
  for (const version of Object.values({ ...manifest.dependencies, ...manifest.devDependencies })) {
    assert.match(version, /^\d+\.\d+\.\d+$/);
  }
});

test("a workspace cannot choose the program, by a setting or by a relative path", (context) => {
  assert.equal(manifest.contributes.configuration.properties["acpAgent.path"].scope, "machine");
  const home = mkdtempSync(join(tmpdir(), "home-"));
  context.after(() => rmSync(home, { recursive: true }));
  const folder = join(home, ".local", "bin");
  const program = join(folder, process.platform === "win32" ? "acp-agent.exe" : "acp-agent");
  mkdirSync(folder, { recursive: true });
  writeFileSync(program, "", { mode: 0o755 });
  assert.equal(locateAgent("", folder, "/none"), program);
  assert.equal(locateAgent("", "", home), program);
  assert.equal(locateAgent(join("~", relative(home, program)), "", home), program);
  assert.throws(() => locateAgent("", relative(".", folder), "/none"), /not on PATH/);
  assert.throws(() => locateAgent(relative(".", program)), /must be absolute/);
  assert.throws(() => locateAgent(folder), /not a program/);
});

test("the page loads nothing but our own files", () => {
  const policy = /Content-Security-Policy" content="(.*?)"/.exec(page("ours", "chat.js", "style.css"))?.[1] ?? "";
  assert.match(policy, /^default-src 'none'; script-src 'nonce-[\w-]+';/);
  assert.doesNotMatch(policy, /unsafe|https?:|\*/);
  assert.doesNotMatch(source, /enableCommandUris|supportHtml|isTrusted = /);
});
