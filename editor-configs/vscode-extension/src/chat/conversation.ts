/** One conversation as a list of items, built from the agent's updates. It notes what changed, so only that is sent. */

import type * as acp from "@agentclientprotocol/sdk/unstable";

import { attachmentOf, diffsIn, fieldsOf, type FileDiff, partsOf, textOf } from "./content";
import type { ChatState, FormValues, Item, ItemBody, Patch, ToolBody } from "./messages";

type ItemOf<Body> = Body & { id: number; session?: string };
type UserItem = Extract<Item, { kind: "user" }>;
type Message = Extract<Item, { kind: "user" | "reply" | "thought" }>;
type Answer = string | FormValues | undefined;

const COMPACTION: Record<string, string> = {
  in_progress: "Compacting the conversation…",
  completed: "The conversation was compacted.",
  failed: "The conversation could not be compacted.",
};

/** The protocol has only "failed", so the agent says in `_meta` why a call did not complete. */
const FAILURES: Record<string, ToolBody["status"]> = {
  rejected: "rejected",
  interrupted: "cancelled",
  skipped: "cancelled",
};

let nextId = 0; // across conversations, so that a late click cannot answer another's request

export class Conversation {
  title: string | undefined;
  options: acp.SessionConfigOption[] = [];
  commands: ChatState["commands"] = [];
  todos: ChatState["todos"] = [];
  usage: ChatState["usage"];
  lastMessage: UserItem | undefined;
  private readonly items = new Map<number, Item>();
  private readonly cards = new Map<string, ItemOf<ToolBody>>();
  private readonly diffs = new Map<number, FileDiff[]>();
  private readonly compactions = new Map<string, number>();
  private readonly children = new Set<string>();
  private readonly userMessages = new Map<string, UserItem>();
  /** For each session, the messages that a chunk may continue, by their ids. */
  private readonly growing = new Map<string | undefined, Map<unknown, Message>>();
  private prompts: string[] = []; // the ids of the messages that `/rewind` counts, the oldest first
  private last: Item | undefined;
  private ending: Item | undefined; // the last notice of the prompts that are running
  private readonly requests = new Map<number, (answer: Answer) => void>();
  private unsent = new Map<number, Patch>();

  constructor(private readonly onChange: () => void) {}

  get waitingCount(): number {
    return this.requests.size;
  }

  /** The last message that may have started the last run, and not one that was answered beside it. */
  get lastRequest(): UserItem | undefined {
    return [...this.userMessages.values()].findLast(({ text }) => !/^\/(status|help|jobs)$/.test(text));
  }

  /** Milder notices may follow the error, as when the user then picks another model. */
  get endsInError(): boolean {
    const last = [...this.items.values()].findLast((item) => item.kind !== "notice" || item.severity === "error");
    return last?.kind === "notice" && this.lastMessage !== undefined;
  }

  hasMessage(messageId: string): boolean {
    return this.userMessages.has(messageId);
  }

  hasChild(sessionId: string): boolean {
    return this.children.has(sessionId);
  }

  /** How many prompts `/rewind` must take back to undo this message; 0 if it cannot. */
  promptsSince(messageId: string): number {
    return this.prompts.includes(messageId) ? this.prompts.length - this.prompts.indexOf(messageId) : 0;
  }

  /** A rewound stretch goes from its first prompt to the `/rewind` that took it back. */
  setPrompts(prompts: string[], rewound: string[]): void {
    this.prompts = prompts;
    let isRewound = false;
    for (const item of this.items.values()) {
      if (item.kind === "user" && !item.session) {
        const canRestore = prompts.includes(item.messageId);
        if (canRestore || /^\s*\/rewind\b/.test(item.text)) isRewound = false;
        isRewound ||= rewound.includes(item.messageId);
        if (canRestore !== (item.canRestore ?? false)) this.put(item, { canRestore });
      }
      if (isRewound !== (item.isRewound ?? false)) this.put(item, { isRewound });
    }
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

  /** `session` is given for a sub-agent's update. */
  apply(update: acp.SessionUpdate, session?: string): void {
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

  /** The prompts that steered a run all get its ending, which is said once. */
  addNotice(severity: "info" | "warning" | "error", text: string, detail?: string): void {
    if (this.last?.kind === "notice" && this.last.text === text && this.last === this.ending) return;
    this.ending = this.add({ kind: "notice", severity, text, detail });
  }

  /** Nothing runs or waits any more, whatever the cards last said. */
  endPrompt(): void {
    this.growing.clear();
    this.ending = undefined;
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

  /** The answer to every request when the user replies in words. For a plan, the words say what to change. */
  rejectRequests(): void {
    for (const id of this.requests.keys()) {
      const item = this.items.get(id);
      const rejections = item?.kind === "permission" ? item.options.filter(({ kind }) => kind === "reject_once") : [];
      this.answer(id, (rejections.find((option) => option.id === "edit") ?? rejections[0])?.id);
    }
  }

  private waitForAnswer(id: number, signal: AbortSignal): Promise<Answer> {
    signal.addEventListener("abort", () => this.answer(id, undefined));
    return new Promise((resolve) => this.requests.set(id, resolve));
  }

  private add<Body extends ItemBody>(body: Body, session?: string, id = nextId++): ItemOf<Body> {
    const item = { ...body, id, session };
    this.items.set(id, item);
    if (!session) this.last = item;
    this.put(item, {});
    return item;
  }

  private put<Each extends Item>(item: Each, members: Partial<Each>): void {
    this.unsent.set(item.id, { put: Object.assign(item, members) });
    this.onChange();
  }

  private continued(kind: Message["kind"], { messageId }: acp.ContentChunk, session?: string): Message | undefined {
    const item = this.growing.get(session)?.get(messageId);
    return item?.kind === kind ? item : undefined;
  }

  /** A message may come in the middle of another, as the answer to `/status` does, and must not split it. */
  private grow(item: Message, { messageId }: acp.ContentChunk): void {
    this.growing.set(
      item.session,
      (this.growing.get(item.session) ?? new Map<unknown, Message>()).set(messageId, item),
    );
  }

  private addChunk(kind: "reply" | "thought", chunk: acp.ContentChunk, session?: string): void {
    const [item, text] = [this.continued(kind, chunk, session), textOf(chunk.content)];
    if (item) {
      item.text += text;
      const patch = this.unsent.get(item.id) ?? { extend: item.id, text: "" };
      if ("extend" in patch) this.unsent.set(item.id, { extend: item.id, text: patch.text + text });
    } else if (text.trim()) {
      this.grow(this.add({ kind, text }, session), chunk);
    }
  }

  private addUserChunk(chunk: acp.ContentChunk, session?: string): void {
    const last = this.continued("user", chunk, session);
    const messageId = chunk.messageId ?? "";
    const item =
      last?.kind === "user" ? last : this.add({ kind: "user", text: "", attachments: [], messageId }, session);
    this.grow(item, chunk);
    if (!session) this.userMessages.set(messageId, (this.lastMessage = item));
    const { content } = chunk;
    if (content.type === "text") this.put(item, { text: item.text ? `${item.text}\n${content.text}` : content.text });
    else this.put(item, { attachments: [...item.attachments, attachmentOf(content)] });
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
    const { title, kind, content, locations } = update;
    const failure = (update._meta?.["acp-agent"] as { status?: string } | undefined)?.status;
    const status = FAILURES[failure ?? ""] ?? update.status;
    this.put(card, { title: title ?? card.title, toolKind: kind ?? card.toolKind, status: status ?? card.status });
    if (locations?.[0]) card.location = { path: locations[0].path, line: locations[0].line ?? undefined };
    if (content) {
      card.parts = partsOf(content);
      card.child = content.find((each) => each.type === "session")?.sessionId ?? card.child;
      if (card.child) this.children.add(card.child);
      this.diffs.set(card.id, diffsIn(content));
    }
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
