import assert from "node:assert/strict";
import { test } from "node:test";
import type { SessionUpdate } from "@agentclientprotocol/sdk/unstable";

import { fieldsOf, partsOf } from "../src/chat/content";
import { Conversation } from "../src/chat/conversation";
import { bestMatches } from "../src/chat/ranking";

function started() {
  const conversation = new Conversation(() => undefined);
  const apply = (update: SessionUpdate, session?: string) => conversation.apply(update, session);
  const ask = (text: string, messageId = text) =>
    apply({ sessionUpdate: "user_message_chunk", content: { type: "text", text }, messageId });
  const say = (text: string, messageId?: string, session?: string) =>
    apply({ sessionUpdate: "agent_message_chunk", content: { type: "text", text }, messageId }, session);
  const items = () => conversation.takePatches(true).flatMap((patch) => ("put" in patch ? [patch.put] : []));
  const outline = () =>
    items().map((item) => (item.kind === "tool" ? item.status : "text" in item ? item.text : item.kind));
  return { conversation, apply, ask, say, items, outline };
}

test("an error stays the ending after a remark, such as one on a new model, but not after a reply", () => {
  const { conversation, ask, say } = started();
  ask("Hello.");
  conversation.addNotice("error", "The key was refused.");
  conversation.addNotice("info", "The prompt cache does not carry over.");
  assert.ok(conversation.endsInError);
  say("Hello again.");
  assert.ok(!conversation.endsInError);
});

test("chunks join until a card or another message comes between", () => {
  const { apply, say, outline } = started();
  say("a", "1");
  say("b", "1");
  say("c", "2");
  apply({ sessionUpdate: "tool_call", toolCallId: "t", title: "Read" });
  say("d", "2");
  apply({ sessionUpdate: "tool_call_update", toolCallId: "t", status: "completed" });
  assert.deepEqual(outline(), ["ab", "c", "completed", "d"]);
});

test("only the new text is sent, however long the conversation is", () => {
  const { conversation, say, items } = started();
  say("a");
  const id = items()[0]?.id;
  say("b");
  say("c");
  assert.deepEqual(conversation.takePatches(), [{ extend: id, text: "bc" }]);
  assert.deepEqual(conversation.takePatches(), []);
});

test("a command that is answered during a reply does not split it", () => {
  const { ask, say, outline } = started();
  say("```\na", "reply");
  ask("/status");
  say("Mode", "status");
  say("\n```", "reply");
  assert.deepEqual(outline(), ["```\na\n```", "/status", "Mode"]);
});

test("rewound turns are marked as far as the rewind, and no longer after a redo", () => {
  const { conversation, ask, say, items } = started();
  for (const text of ["one", "two", "steer", "/rewind 1", "three"]) {
    ask(text);
    say("ok", `to ${text}`);
  }
  const marked = () => items().flatMap((item) => (item.isRewound && "text" in item ? [item.text] : []));
  conversation.setPrompts(["one", "three"], ["two"]);
  assert.deepEqual(marked(), ["two", "ok", "steer", "ok"]);
  assert.deepEqual(
    ["one", "two", "three"].map((id) => conversation.promptsSince(id)),
    [2, 0, 1],
  );
  conversation.setPrompts(["one", "two"], []);
  assert.deepEqual(marked(), []);
});

test("rejected, stopped and failed calls are told apart", () => {
  const { apply, outline } = started();
  for (const status of ["rejected", "interrupted", "error"]) {
    const _meta = { "acp-agent": { status } };
    apply({ sessionUpdate: "tool_call", toolCallId: status, title: "Run", status: "failed", _meta });
  }
  assert.deepEqual(outline(), ["rejected", "cancelled", "failed"]);
});

test("a sub-agent's items are marked", () => {
  const { conversation, apply, say, items } = started();
  apply({ sessionUpdate: "subagent_update", sessionId: "child" });
  say("found", undefined, "child");
  apply({ sessionUpdate: "usage_update", used: 1, size: 2 }, "child");
  assert.deepEqual(
    items().map((item) => item.session),
    ["child"],
  );
  assert.equal(conversation.usage, undefined);
});

test("the end of a prompt stops its cards and cancels its requests", async () => {
  const { conversation, apply, outline } = started();
  apply({ sessionUpdate: "tool_call", toolCallId: "t", title: "Run" });
  const request = { sessionId: "main", toolCall: { toolCallId: "t" }, options: [] };
  const answer = conversation.askPermission(request, new AbortController().signal);
  assert.deepEqual(outline(), ["pending", "permission"]);
  conversation.endPrompt();
  assert.equal(await answer, undefined);
  assert.deepEqual(outline(), ["cancelled"]);
});

test("a diff shows its changes with two lines around them", () => {
  const rows = (oldText: string | null, newText: string) => {
    const [part] = partsOf([{ type: "diff", path: "/a", oldText, newText }]);
    assert.equal(part?.type, "diff");
    return part.rows.map(({ kind, text }) => ({ same: "", added: "+", removed: "-", gap: "…" })[kind] + text).join(" ");
  };
  assert.equal(rows("a\nb\nc\nd\ne\nf\ng\n", "A\nb\nc\nd\ne\nf\nG\n"), "-a +A b c … e f -g +G");
  assert.equal(rows(null, "new"), "+new");
  assert.equal(rows("old\n", ""), "-old");
});

test("a form's schema becomes fields", () => {
  const fields = fieldsOf({
    properties: {
      one: { type: "string", oneOf: [{ const: "a", title: "A" }] },
      many: { type: "array", items: { type: "string", enum: ["b"] } },
      count: { type: "integer" },
    },
    required: ["count"],
  });
  assert.deepEqual(
    fields.map(({ type, required, choices }) => [type, required, choices[0]?.label]),
    [
      ["one", false, "A"],
      ["many", false, "b"],
      ["integer", true, undefined],
    ],
  );
});

test("a mention matches a name before a folder, and scattered letters last", () => {
  const paths = ["c/a/r/t.py", "cart/view.py", "src/my_cart.py", "src/cart.py", "cart/", "other.py"];
  assert.deepEqual(bestMatches(paths, "Cart", 9), [
    "cart/",
    "src/cart.py",
    "src/my_cart.py",
    "cart/view.py",
    "c/a/r/t.py",
  ]);
});

test("a command that is answered beside a run is not what Retry repeats", () => {
  const { conversation, ask } = started();
  for (const text of ["fix it", "/status", "/jobs", "/help"]) ask(text);
  assert.equal(conversation.lastRequest?.text, "fix it");
});
