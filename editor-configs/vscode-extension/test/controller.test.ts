/** The client against an agent in this process, which is built on the same SDK. */

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { test } from "node:test";
import * as acp from "@agentclientprotocol/sdk/unstable";

import { AgentNotFound } from "../src/agent/locate";
import { startAgent } from "../src/agent/process";
import { ChatController, type Editor } from "../src/chat/controller";
import type { Draft } from "../src/chat/messages";

const words = (text: string): Draft => ({ text, attachments: [] });
const asIs = (params: unknown) => params as { messageId: string };
const never = () => new Promise<never>(() => undefined);

function setUp(overrides: Partial<Editor> = {}, stored = new Map<string, readonly unknown[]>()) {
  const calls: string[] = [];
  const ids = ["s", "t", "u", "v", "w", "x", "y"];
  const fake = {
    hasKey: true,
    isCurrent: true,
    delivers: true,
    jobs: 0,
    folders: ["/a"],
    crash: (): void => undefined,
    onPrompt: (() => ({ stopReason: "end_turn" })) as acp.AgentRequestHandler<acp.PromptRequest, acp.PromptResponse>,
  };
  const agent = acp
    .agent()
    .onRequest("initialize", () => ({ protocolVersion: 1, _meta: { "acp-agent": { chat: fake.isCurrent } } }))
    .onRequest("session/new", ({ params }) => {
      if (!fake.hasKey) throw acp.RequestError.authRequired();
      calls.push(`new ${[params.cwd, ...(params.additionalDirectories ?? [])].join()}`);
      return { sessionId: ids.shift() ?? "" };
    })
    .onRequest("session/load", ({ params }) => {
      if (params.sessionId !== "s") throw acp.RequestError.sessionNotFound(params.sessionId);
      calls.push(`load ${[params.cwd, ...(params.additionalDirectories ?? [])].join()}`);
    })
    .onRequest("_acp-agent/chat/outline", asIs, () => ({ prompts: [], rewound: [], unsent: [], jobs: fake.jobs }))
    .onRequest("_acp-agent/chat/withdraw", asIs, () => ({ withdrawn: !fake.delivers }))
    .onRequest("session/close", () => undefined)
    .onNotification("session/cancel", () => void calls.push("cancel"))
    .onRequest("session/prompt", async (context) => {
      calls.push("prompt");
      const { sessionId, prompt, _meta } = context.params;
      for (const content of fake.delivers ? prompt : []) {
        const update = { sessionUpdate: "user_message_chunk", content, ...asIs(_meta?.["acp-agent"]) };
        await context.client.notify("session/update", { sessionId, update });
      }
      return fake.onPrompt(context);
    });
  const editor: Editor = {
    state: { unsaved: () => [], diagnostics: () => Promise.resolve([]) },
    version: "1",
    remembered: undefined,
    isTrusted: () => true,
    lists: { get: (name) => [...(stored.get(name) ?? [])], set: (name, list) => void stored.set(name, list) },
    folders: () => fake.folders,
    files: {
      read: () => Promise.resolve("a\nb\nc\n"),
      write: () => Promise.reject(new Error("It is read-only.")),
    },
    onReviewChanged: () => undefined,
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
    controller.current.conversation
      .takePatches(true)
      .flatMap((patch) => ("put" in patch && patch.put.kind === "notice" ? [patch.put.text] : []));
  const outbox = () => controller.current.outbox.messages.map(({ text, state }) => `${text} ${state}`);
  return { controller, calls, fake, until, notices, outbox, stored };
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

test("a held message comes back unsent after a reload, and goes into no new conversation", async () => {
  const { controller, calls, fake, stored, outbox } = setUp();
  fake.hasKey = false;
  await controller.send(words("hi"));
  const reloaded = setUp({}, new Map(stored));
  await reloaded.controller.open();
  assert.deepEqual([reloaded.outbox(), reloaded.calls], [["hi unsent"], ["new /a"]]);
  fake.hasKey = true;
  await controller.show();
  await controller.show();
  assert.deepEqual([outbox(), calls], [["hi unsent"], ["new /a"]]);
});

test("a queued message can be taken back, and outlasts a crash", async () => {
  const { controller, fake, until, outbox } = setUp();
  fake.onPrompt = never;
  void controller.send(words("work"));
  await until(() => controller.current.conversation.lastMessage);
  fake.delivers = false;
  for (const text of ["one", "two"]) void controller.send(words(text));
  await until(() => outbox().join() === "one queued,two queued");
  assert.equal((await controller.current.takeBack(controller.current.outbox.messages[0]?.id ?? ""))?.text, "one");
  fake.crash();
  await until(() => outbox().join() === "two unsent");
});

test("words reject a waiting request after they are sent, and a command does not", async () => {
  const { controller, calls, fake, until } = setUp();
  fake.onPrompt = async ({ client, params: { sessionId } }) => {
    fake.onPrompt = () => ({ stopReason: "end_turn" });
    const options: acp.PermissionOption[] = [{ optionId: "no", name: "Reject", kind: "reject_once" }];
    const request: acp.RequestPermissionRequest = { sessionId, toolCall: { toolCallId: "t" }, options };
    calls.push(JSON.stringify((await client.request("session/request_permission", request)).outcome));
    return { stopReason: "end_turn" };
  };
  const sent = controller.send(words("delete it"));
  await until(() => controller.current.conversation.waitingCount);
  await controller.send(words("/status"));
  assert.equal(controller.current.activity, "waiting");
  await Promise.all([sent, controller.send(words("no, keep it"))]);
  assert.deepEqual(calls.slice(1), ["prompt", "prompt", "prompt", '{"outcome":"selected","optionId":"no"}']);
});

test("a conversation works on while another is shown", async () => {
  const { controller, fake, until } = setUp();
  const finish = new EventEmitter();
  fake.onPrompt = () => once(finish, "now").then(() => ({ stopReason: "end_turn" }));
  const first = controller.send(words("slow"));
  await until(() => controller.current.conversation.lastMessage);
  await controller.show();
  const others = () => controller.state.others.map(({ id, activity }) => `${id} ${activity}`);
  assert.deepEqual([controller.current.id, others()], ["t", ["s working"]]);
  finish.emit("now");
  await first;
  assert.deepEqual([controller.current.conversation.lastMessage, others()], [undefined, ["s finished"]]);
});

test("an agent that is older than the extension is named as the cause", async () => {
  const { controller, fake } = setUp();
  fake.isCurrent = false;
  await controller.open();
  assert.match(JSON.stringify(controller.state.connection), /failed.*older than the extension/);
});

test("after a crash it restarts into the conversation, but not again and again", async () => {
  const { controller, calls, fake, until, notices } = setUp();
  await controller.restart();
  fake.onPrompt = () => new Promise(() => fake.crash());
  await controller.send(words("hi"));
  await until(() => notices().length);
  assert.match(notices().join(), /restarted in this conversation/);
  assert.equal(controller.current.isBusy, false);
  fake.crash();
  await until(() => controller.state.connection.phase === "failed");
  assert.deepEqual(calls, ["new /a", "prompt", "load /a"]);
});

test("a conversation that is gone gives way to a new one, with a notice", async () => {
  const { controller, notices } = setUp({ remembered: "deleted" });
  await controller.restart();
  assert.equal(controller.current.id, "s");
  assert.match(notices().join(), /no longer stored/);
});

test("a folder that is added reaches the session", async () => {
  const { controller, calls, fake } = setUp();
  await controller.restart();
  await controller.send(words("hi"));
  fake.folders = ["/a", "/b"];
  await controller.open();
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
  await until(() => controller.current.conversation.waitingCount);
  await controller.current.cancel();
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

test("old conversations are closed, but not one with a background job", async () => {
  const { controller, fake } = setUp();
  for (fake.jobs of [1, 0, 0, 0, 0, 0]) {
    await controller.send(words("hi"));
    controller.current.news = undefined; // the user has looked
    await controller.show();
  }
  assert.equal(controller.sessions.map(({ id }) => id).join(""), "yxwvus");
});
