/** The client against an agent in this process, which is built on the same SDK. */

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { test } from "node:test";
import * as acp from "@agentclientprotocol/sdk/unstable";

import { AgentNotFound } from "../src/agent/locate";
import { startAgent } from "../src/agent/process";
import { ChatController, type Editor } from "../src/chat/controller";

const words = (text: string): acp.ContentBlock[] => [{ type: "text", text }];

function setUp(overrides: Partial<Editor> = {}) {
  const calls: string[] = [];
  const fake = {
    hasKey: true,
    folders: ["/a"],
    crash: (): void => undefined,
    onPrompt: (() => ({ stopReason: "end_turn" })) as acp.AgentRequestHandler<acp.PromptRequest, acp.PromptResponse>,
  };
  const agent = acp
    .agent()
    .onRequest("initialize", () => ({ protocolVersion: 1 }))
    .onRequest("session/new", ({ params }) => {
      if (!fake.hasKey) throw acp.RequestError.authRequired();
      calls.push(`new ${[params.cwd, ...(params.additionalDirectories ?? [])].join()}`);
      return { sessionId: "s" };
    })
    .onRequest("session/load", ({ params }) => {
      if (params.sessionId !== "s") throw acp.RequestError.sessionNotFound(params.sessionId);
      calls.push(`load ${[params.cwd, ...(params.additionalDirectories ?? [])].join()}`);
    })
    .onRequest("session/close", () => undefined)
    .onNotification("session/cancel", () => void calls.push("cancel"))
    .onRequest("session/prompt", (context) => {
      calls.push("prompt");
      return fake.onPrompt(context);
    });
  const editor: Editor = {
    version: "1",
    remembered: undefined,
    isTrusted: () => true,
    folders: () => fake.folders,
    files: {
      read: () => Promise.resolve("a\nb\nc\n"),
      write: () => Promise.reject(new Error("It is read-only.")),
      noteToolCall: () => undefined,
      promptEnded: () => undefined,
    },
    start(_, app) {
      const connection = app.connect(agent);
      fake.crash = () => connection.close();
      return { agent: connection.agent, ended: connection.closed.then(() => "It exited."), stop: fake.crash };
    },
    ...overrides,
  };
  const events = new EventEmitter();
  const controller = new ChatController(editor, () => events.emit("change"));
  const until = async (condition: () => unknown) => {
    while (!condition()) await once(events, "change");
  };
  const notices = () =>
    controller.conversation
      .takePatches(true)
      .flatMap((patch) => ("put" in patch && patch.put.kind === "notice" ? [patch.put.text] : []));
  return { controller, calls, fake, until, notices };
}

test("nothing starts in an untrusted workspace, or without a folder", async () => {
  for (const [phase, overrides] of Object.entries({
    untrusted: { isTrusted: () => false },
    "no-folder": { folders: () => [] },
  })) {
    const { controller } = setUp({ ...overrides, start: () => assert.fail("it started") });
    await controller.send(words("hi"));
    assert.equal(controller.state.connection.phase, phase);
  }
});

test("an agent that is missing, or that exits at once, is reported", async () => {
  const missing = setUp({
    start() {
      throw new AgentNotFound("Not there.");
    },
  });
  await missing.controller.restart();
  assert.deepEqual(missing.controller.state.connection, { phase: "not-found", detail: "Not there." });
  const { controller } = setUp({ start: (_, app) => startAgent("/no/such/program", ".", app, () => undefined) });
  await controller.restart();
  assert.match(JSON.stringify(controller.state.connection), /failed.*could not be started.*ENOENT/);
});

test("a message that was typed before setup is sent after it", async () => {
  const { controller, calls, fake, until } = setUp();
  fake.hasKey = false;
  await controller.send(words("hi"));
  assert.equal(controller.state.connection.phase, "needs-setup");
  fake.hasKey = true;
  await controller.restart();
  await until(() => calls.includes("prompt"));
  assert.deepEqual(calls, ["new /a", "prompt"]);
});

test("after a crash it restarts into the conversation, but not again and again", async () => {
  const { controller, calls, fake, until, notices } = setUp();
  await controller.restart();
  fake.onPrompt = () => new Promise(() => fake.crash());
  await controller.send(words("hi"));
  await until(() => notices().length);
  assert.match(notices().join(), /restarted in this conversation/);
  assert.equal(controller.isBusy, false);
  fake.crash();
  await until(() => controller.state.connection.phase === "failed");
  assert.deepEqual(calls, ["new /a", "prompt", "load /a"]);
});

test("a conversation that is gone gives way to a new one, with a notice", async () => {
  const { controller, notices } = setUp({ remembered: "deleted" });
  await controller.restart();
  assert.equal(controller.conversation.id, "s");
  assert.match(notices().join(), /no longer stored/);
});

test("a folder that is added reaches the session", async () => {
  const { controller, calls, fake } = setUp();
  await controller.restart();
  await controller.send(words("hi"));
  fake.folders = ["/a", "/b"];
  await controller.followFolders();
  assert.equal(calls.at(-1), "load /a,/b");
});

test("Stop answers a waiting request as cancelled", async () => {
  const { controller, calls, fake, until, notices } = setUp();
  await controller.restart();
  fake.onPrompt = async ({ client }) => {
    const request: acp.RequestPermissionRequest = { sessionId: "s", toolCall: { toolCallId: "t" }, options: [] };
    calls.push((await client.request("session/request_permission", request)).outcome.outcome);
    return { stopReason: "cancelled" };
  };
  const sent = controller.send(words("hi"));
  await until(() => controller.conversation.waitingCount);
  await controller.cancel();
  await sent;
  assert.deepEqual(calls.slice(-2), ["cancel", "cancelled"]);
  assert.deepEqual(notices(), ["Stopped."]);
});

test("a read gives the lines asked for, and a failed write gives its reason", async () => {
  const { controller, calls, fake, notices } = setUp();
  await controller.restart();
  fake.onPrompt = async ({ client }) => {
    const file = { sessionId: "s", path: "/a/f" };
    calls.push((await client.request("fs/read_text_file", { ...file, line: 2, limit: 1 })).content);
    await client.request("fs/write_text_file", { ...file, content: "" });
    return { stopReason: "end_turn" };
  };
  await controller.send(words("hi"));
  assert.equal(calls.at(-1), "b\n");
  assert.deepEqual(notices(), ["It is read-only."]);
});
