/** One conversation as a list of items, built from the agent's updates. It notes what changed, so only that is sent. */

import type * as acp from "@agentclientprotocol/sdk/unstable";

import { chipOf, diffsIn, fieldsOf, type FileDiff, partsOf, textOf } from "./content";
import type { ChatState, FormValues, Item, ItemBody, Patch, ToolBody } from "./messages";

export interface ToolCallState {
  id: string;
  status: ToolBody["status"];
  diffs: FileDiff[];
}

type ItemOf<Body> = Body & { id: number; session?: string };
type Message = Extract<Item, { kind: "user" | "reply" | "thought" }>;
type Answer = string | FormValues | undefined;

const COMPACTION: Record<string, string> = {
  in_progress: "Compacting the conversation…",
  completed: "The conversation was compacted.",
  failed: "The conversation could not be compacted.",
};

let nextId = 0; // across conversations, so that a late click cannot answer another's request

export class Conversation {
  /** Unknown until `session/new` is answered. */
  id: string | undefined;
  title: string | undefined;
  options: acp.SessionConfigOption[] = [];
  commands: ChatState["commands"] = [];
  todos: ChatState["todos"] = [];
  usage: ChatState["usage"];
  private readonly items = new Map<number, Item>();
  private readonly cards = new Map<string, ItemOf<ToolBody>>();
  private readonly diffs = new Map<number, FileDiff[]>();
  private readonly compactions = new Map<string, number>();
  private readonly children = new Set<string>();
  /** For each session, the message that its next chunk may continue. */
  private readonly growing = new Map<string | undefined, { item: Message; messageId?: string | null }>();
  private readonly requests = new Map<number, (answer: Answer) => void>();
  private unsent = new Map<number, Patch>();

  constructor(
    private readonly onChange: () => void,
    private readonly onToolCall: (call: ToolCallState) => void = () => undefined,
  ) {}

  get waitingCount(): number {
    return this.requests.size;
  }

  /** What has changed since the last call or, for a webview that starts empty, everything. */
  takePatches(everything = false): Patch[] {
    const patches = everything ? [...this.items.values()].map((put) => ({ put })) : [...this.unsent.values()];
    this.unsent = new Map();
    return patches;
  }

  diffOf(id: number, path: string): FileDiff | undefined {
    return this.diffs.get(id)?.find((diff) => diff.path === path);
  }

  apply({ sessionId, update }: acp.SessionNotification): void {
    const session = this.children.has(sessionId) ? sessionId : undefined;
    if (!session && this.id && sessionId !== this.id) return;
    switch (update.sessionUpdate) {
      case "user_message_chunk":
        this.addUserChunk(update, session);
        break;
      case "agent_message_chunk":
      case "agent_thought_chunk":
        this.addChunk(update.sessionUpdate === "agent_message_chunk" ? "reply" : "thought", update, session);
        break;
      case "tool_call":
      case "tool_call_update":
        this.updateCard(update, session);
        break;
      case "notice":
        this.growing.delete(session);
        this.add({ kind: "notice", ...noticeOf(update) }, session);
        break;
      case "compaction_update":
        this.updateCompaction(update, session);
        break;
      case "subagent_update":
        this.children.add(update.sessionId);
        break;
      default:
        if (!session) this.updateState(update);
    }
    this.onChange();
  }

  /** A message that steers leaves the reply whole, since a split could fall inside a code block. */
  addPrompt(blocks: readonly acp.ContentBlock[]): void {
    const text = blocks.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
    const attachments = blocks.flatMap((block) => (block.type === "text" ? [] : [chipOf(block)]));
    this.add({ kind: "user", text, attachments });
  }

  addNotice(severity: "info" | "warning" | "error", text: string, detail?: string): void {
    this.add({ kind: "notice", severity, text, detail });
  }

  /** Nothing runs or waits any more, whatever the cards last said. */
  endPrompt(): void {
    this.growing.clear();
    this.cancelRequests();
    for (const card of this.cards.values()) {
      if (card.status === "pending" || card.status === "in_progress") this.put(card, { status: "cancelled" });
    }
  }

  async askPermission(request: acp.RequestPermissionRequest, signal: AbortSignal): Promise<string | undefined> {
    const { toolCallId, title, kind, content } = request.toolCall;
    const card = this.cards.get(toolCallId);
    const call = {
      title: title ?? card?.title ?? "Tool call",
      toolKind: kind ?? card?.toolKind ?? "other",
      parts: content ? partsOf(content) : (card?.parts ?? []),
    };
    const options = request.options.map(({ optionId, name, kind }) => ({ id: optionId, name, kind }));
    const item = this.add({ kind: "permission", call, options });
    this.diffs.set(item.id, content ? diffsIn(content) : (this.diffs.get(card?.id ?? -1) ?? []));
    if (card) this.put(card, { isAsking: true });
    const answer = await this.waitForAnswer(item.id, signal);
    if (card) this.put(card, { isAsking: false });
    return options.find((option) => option.id === answer)?.id;
  }

  async askForm(text: string, schema: acp.ElicitationSchema, signal: AbortSignal): Promise<FormValues | undefined> {
    const answer = await this.waitForAnswer(this.add({ kind: "form", text, fields: fieldsOf(schema) }).id, signal);
    return typeof answer === "object" ? answer : undefined;
  }

  answer(id: number, answer: Answer): void {
    const resolve = this.requests.get(id);
    if (!resolve) return;
    for (const map of [this.requests, this.items, this.diffs]) map.delete(id);
    this.unsent.set(id, { remove: id });
    resolve(answer);
    this.onChange();
  }

  cancelRequests(): void {
    for (const id of this.requests.keys()) this.answer(id, undefined);
  }

  private waitForAnswer(id: number, signal: AbortSignal): Promise<Answer> {
    signal.addEventListener("abort", () => this.answer(id, undefined));
    return new Promise((resolve) => this.requests.set(id, resolve));
  }

  private add<Body extends ItemBody>(body: Body, session?: string, id = nextId++): ItemOf<Body> {
    const item = { ...body, id, session };
    this.items.set(id, item);
    this.put(item, {});
    return item;
  }

  private put<Each extends Item>(item: Each, members: Partial<Each>): void {
    this.unsent.set(item.id, { put: Object.assign(item, members) });
    this.onChange();
  }

  private continued(kind: Message["kind"], { messageId }: acp.ContentChunk, session?: string): Message | undefined {
    const last = this.growing.get(session);
    return last?.item.kind === kind && last.messageId === messageId ? last.item : undefined;
  }

  private addChunk(kind: "reply" | "thought", chunk: acp.ContentChunk, session?: string): void {
    const [item, text] = [this.continued(kind, chunk, session), textOf(chunk.content)];
    if (item) {
      item.text += text;
      const patch = this.unsent.get(item.id) ?? { extend: item.id, text: "" };
      if ("extend" in patch) this.unsent.set(item.id, { extend: item.id, text: patch.text + text });
    } else if (text.trim()) {
      this.growing.set(session, { item: this.add({ kind, text }, session), messageId: chunk.messageId });
    }
  }

  private addUserChunk(chunk: acp.ContentChunk, session?: string): void {
    const last = this.continued("user", chunk, session);
    const item = last?.kind === "user" ? last : this.add({ kind: "user", text: "", attachments: [] }, session);
    this.growing.set(session, { item, messageId: chunk.messageId });
    const { content } = chunk;
    if (content.type === "text") this.put(item, { text: item.text ? `${item.text}\n${content.text}` : content.text });
    else this.put(item, { attachments: [...item.attachments, chipOf(content)] });
  }

  private updateCard(update: acp.ToolCallUpdate & { sessionUpdate: string }, session?: string): void {
    let card = this.cards.get(update.toolCallId);
    // Some servers number their calls afresh in each reply.
    const isOver = card?.status !== "pending" && card?.status !== "in_progress";
    if (!card || (isOver && update.sessionUpdate === "tool_call")) {
      const blank: ToolBody = { kind: "tool", title: "", toolKind: "other", status: "pending", parts: [] };
      card = this.add(blank, session);
      this.cards.set(update.toolCallId, card);
      this.growing.delete(session);
    }
    const { title, kind, status, content, locations } = update;
    this.put(card, { title: title ?? card.title, toolKind: kind ?? card.toolKind, status: status ?? card.status });
    if (locations?.[0]) card.location = { path: locations[0].path, line: locations[0].line ?? undefined };
    if (content) {
      card.parts = partsOf(content);
      card.child = content.find((each) => each.type === "session")?.sessionId ?? card.child;
      if (card.child) this.children.add(card.child);
      this.diffs.set(card.id, diffsIn(content));
    }
    this.onToolCall({ id: update.toolCallId, status: card.status, diffs: this.diffs.get(card.id) ?? [] });
  }

  private updateCompaction({ compactionId, status, summary, error }: acp.CompactionUpdate, session?: string): void {
    const text = COMPACTION[status] ?? "Compacting was stopped.";
    const detail = error ?? summary?.map(textOf).join("\n");
    const body = { kind: "notice", severity: status === "failed" ? "warning" : "info", text, detail } as const;
    this.compactions.set(compactionId, this.add(body, session, this.compactions.get(compactionId)).id);
    this.growing.delete(session);
  }

  private updateState(update: acp.SessionUpdate): void {
    switch (update.sessionUpdate) {
      case "plan":
        this.todos = update.entries.map(({ content, status }) => ({ content, status }));
        break;
      case "available_commands_update":
        this.commands = update.availableCommands.map(({ name, description, input }) => {
          return { name, description, hint: input?.hint ?? "" };
        });
        break;
      case "config_option_update":
        this.options = update.configOptions;
        break;
      case "session_info_update":
        this.title = update.title ?? this.title;
        break;
      case "usage_update":
        this.usage = { used: update.used, size: update.size, cost: update.cost };
        break;
    }
  }
}

function noticeOf({ severity, title, description }: acp.Notice): { severity: string; text: string } {
  return { severity, text: description ? `${title}\n${description}` : title };
}

export function choicesOf(option: acp.SessionConfigOption): acp.SessionConfigSelectOption[] {
  if (option.type !== "select") return [];
  return option.options.flatMap((each) => ("group" in each ? each.options : [each]));
}
