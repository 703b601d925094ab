/**
 * One conversation as the user drives it: sends its messages, takes them back, retries and rewinds.
 *
 * A message is in the outbox or in the conversation, never in both and never in neither. It moves when the agent echoes
 * it, which the agent does at the point where the model reads it. If its prompt is answered first, it was not sent.
 */

import { randomUUID } from "node:crypto";
import * as acp from "@agentclientprotocol/sdk/unstable";

import { isCommand, messageOf } from "../text";
import { blocksOf, messageFrom } from "./content";
import { Conversation } from "./conversation";
import type { Activity, Connection, Draft, Message } from "./messages";
import { type Lists, Outbox } from "./outbox";

export const AUTH_REQUIRED = -32000;
const NOT_FOUND = -32002;

/** In the words that the agent stores, so that a reopened conversation looks the same. It explains the others itself. */
const ENDINGS: Partial<Record<acp.StopReason, [severity: "info" | "warning", text: string]>> = {
  cancelled: ["info", "Stopped."],
  max_tokens: ["warning", "The reply reached the model's output limit."],
};

/** The result of `_acp-agent/chat/outline`. */
interface Outline {
  title?: string;
  jobs?: number;
  prompts: string[];
  rewound: string[];
  unsent: { messageId: string; prompt: acp.ContentBlock[] }[];
}

export class ChatSession {
  conversation: Conversation;
  connection: Connection = { phase: "starting" };
  readonly outbox: Outbox;
  /** How its last run ended, until the user has looked. */
  news: "finished" | "failed" | undefined;
  /** Whether background jobs were running when its last prompt ended. Closing it would end them. */
  hasJobs = false;
  private openIn: { agent: acp.ClientContext; place: string } | undefined;
  private running = 0; // prompts that are not answered yet
  private outlining = Promise.resolve();
  private objection = ""; // the id of the last message that was typed in answer to a request

  /** A new conversation has no id until it is opened. */
  constructor(
    public id: string | undefined,
    lists: Lists,
    private readonly onChange: () => void,
    private readonly onSend: (session: ChatSession) => void,
  ) {
    this.outbox = new Outbox(lists, id, onChange);
    this.conversation = new Conversation(this.onChange);
  }

  get isOpen(): boolean {
    return this.openIn !== undefined;
  }

  get isBusy(): boolean {
    return this.running > 0;
  }

  get isBlank(): boolean {
    return !this.isBusy && !this.conversation.lastMessage && this.outbox.messages.length === 0;
  }

  get canRetry(): boolean {
    return this.isOpen && !this.isBusy && this.conversation.endsInError;
  }

  get activity(): Activity | undefined {
    return this.conversation.waitingCount ? "waiting" : this.isBusy ? "working" : this.news;
  }

  /** A session's folders are fixed when it is opened, so new ones wait for the end of its run. */
  needsOpening(place: acp.NewSessionRequest): boolean {
    return !this.openIn || (!this.isBusy && this.openIn.place !== JSON.stringify(place));
  }

  async open(agent: acp.ClientContext, place: acp.NewSessionRequest): Promise<void> {
    const { id, conversation: earlier } = this;
    const conversation = (this.conversation = new Conversation(this.onChange));
    try {
      if (id) {
        conversation.options = (await agent.request("session/load", { ...place, sessionId: id })).configOptions ?? [];
      } else {
        const created = await agent.request("session/new", place);
        [this.id, conversation.options] = [created.sessionId, created.configOptions ?? []];
      }
    } catch (error) {
      this.conversation = earlier;
      if (!(id && error instanceof acp.RequestError && error.code === NOT_FOUND)) throw error;
      this.outbox.moveTo((this.id = undefined));
      await this.open(agent, place);
      this.conversation.addNotice("info", "The earlier conversation is no longer stored, so this is a new one.");
      return;
    }
    conversation.endPrompt();
    this.openIn = { agent, place: JSON.stringify(place) };
    if (id) await this.takeOutline();
  }

  /** The agent no longer has it open. */
  forget(): void {
    this.openIn = undefined;
    this.conversation.cancelRequests();
  }

  async close(): Promise<void> {
    const closing = this.isOpen && this.request("session/close");
    this.forget();
    await closing;
  }

  apply(notification: acp.SessionNotification): void {
    const { update, sessionId } = notification;
    if (update.sessionUpdate === "user_message_chunk") this.outbox.remove(update.messageId ?? "");
    this.conversation.apply(update, !this.id || sessionId === this.id ? undefined : sessionId);
  }

  /** Until the model has read the words that rejected one request, they reject the run's next ones too. */
  ask<Answer>(show: (conversation: Conversation) => Promise<Answer>): Promise<Answer> {
    const answer = show(this.conversation);
    if (this.outbox.get(this.objection)?.state === "queued") this.conversation.rejectRequests();
    return answer;
  }

  hold(draft: Draft): void {
    this.outbox.put({ ...draft, id: randomUUID() }, "held");
  }

  /** Resolves when their prompts are answered. During a run, the agent takes a message as steering. */
  async sendHeld(): Promise<void> {
    await this.outlining;
    if (this.isOpen) await Promise.all(this.outbox.inState("held").map((message) => this.send(message)));
  }

  /** Undefined if the model has got it meanwhile. */
  async takeBack(id: string): Promise<Message | undefined> {
    const message = this.outbox.get(id);
    if (message?.state === "queued" && !(await this.withdraw(id))) return undefined;
    this.outbox.remove(id);
    return message;
  }

  /** The model has the failed message already. Only a command that never reached it is sent again. */
  async retry(): Promise<void> {
    const last = this.conversation.lastRequest;
    if (!last || !this.canRetry) return;
    if (isCommand(last.text) && !this.conversation.promptsSince(last.messageId)) {
      await this.send({ text: last.text, attachments: last.attachments, id: randomUUID() });
    } else {
      await this.run(this.request("_acp-agent/chat/retry"));
    }
  }

  /** Take back this message and all after it, with their changes. True if that was done. */
  async restore(messageId: string): Promise<boolean> {
    const count = this.conversation.promptsSince(messageId);
    if (!count || this.isBusy || !this.isOpen) return false;
    await this.send({ text: `/rewind ${count}`, attachments: [], id: randomUUID() });
    return !this.conversation.promptsSince(messageId);
  }

  /** Send a message in place of an earlier one. It stays unsent if the conversation cannot be taken back. */
  async replace(messageId: string, draft: Draft): Promise<void> {
    const message = { ...draft, id: randomUUID() };
    this.outbox.put(message, "unsent");
    if ((await this.restore(messageId)) && this.outbox.get(message.id)) await this.send(message);
  }

  async cancel(): Promise<void> {
    if (!this.isBusy) return;
    const cancelling = this.openIn?.agent.notify("session/cancel", { sessionId: this.id ?? "" });
    // Otherwise the next prompt would take them along.
    const withdrawing = this.outbox.inState("queued").map(({ id }) => this.withdraw(id));
    await cancelling;
    this.conversation.cancelRequests();
    await Promise.all(withdrawing);
  }

  async choose(configId: string, value: string): Promise<void> {
    const chosen = await this.request<acp.SetSessionConfigOptionResponse>("session/set_config_option", {
      configId,
      value,
    });
    this.conversation.options = chosen.configOptions;
    this.onChange();
  }

  /** Whether a file may go with a message that does not name it. */
  async mayAttach(path: string): Promise<boolean> {
    return this.isOpen && (await this.request<{ allowed: boolean }>("_acp-agent/chat/may_attach", { path })).allowed;
  }

  async request<Result>(method: string, params: object = {}): Promise<Result> {
    if (!this.openIn) throw new Error("The agent is not running. The chat says why.");
    return this.openIn.agent.request<Result>(method, { sessionId: this.id, ...params });
  }

  notify(method: string, params: object): void {
    this.openIn?.agent.notify(method, { sessionId: this.id, ...params }).catch(() => undefined); // the agent has gone
  }

  private async send(message: Message): Promise<void> {
    if (this.outbox.isUnnamed) this.outbox.moveTo(this.id);
    this.onSend(this);
    this.outbox.put(message, this.isBusy ? "queued" : "sending");
    const params = { prompt: blocksOf(message), _meta: { "acp-agent": { messageId: message.id } } };
    const answer = this.run(this.request("session/prompt", params), message);
    if (this.conversation.waitingCount && !isCommand(message.text)) {
      this.objection = message.id;
      this.conversation.rejectRequests();
    }
    await answer;
  }

  private async run(answer: Promise<acp.PromptResponse>, message?: Message): Promise<void> {
    const { conversation, isBusy: wasQueued } = this;
    this.running++;
    this.connection = { phase: "ready" };
    this.onChange();
    const ending = await answer.then(
      ({ stopReason }) => stopReason,
      (error: unknown) => (error instanceof acp.RequestError ? error : undefined), // else the agent has gone
    );
    const isUnsent = message && this.outbox.get(message.id);
    if (isUnsent) this.outbox.put(message, "unsent");
    if (ending instanceof acp.RequestError) {
      conversation.addNotice(isUnsent ? "warning" : "error", messageOf(ending)); // only an error offers Retry
      if (ending.code === AUTH_REQUIRED) this.connection = { phase: "needs-setup", detail: "" };
    } else if (ending && ENDINGS[ending] && (!wasQueued || conversation.hasMessage(message?.id ?? ""))) {
      conversation.addNotice(...ENDINGS[ending]);
    }
    if (--this.running > 0) return;
    conversation.endPrompt();
    if (ending !== "cancelled") this.news = typeof ending === "string" ? "finished" : "failed";
    this.onChange();
    if (ending) await (this.outlining = this.takeOutline());
  }

  /** Messages that the agent kept move to the outbox, where the user decides what becomes of them. */
  private async takeOutline(): Promise<void> {
    const { conversation } = this;
    try {
      const { title, jobs, prompts, rewound, unsent } = await this.request<Outline>("_acp-agent/chat/outline");
      [conversation.title, this.hasJobs] = [title, Boolean(jobs)];
      conversation.setPrompts(prompts, rewound);
      for (const { messageId, prompt } of unsent) {
        if (!this.outbox.get(messageId)) this.outbox.put({ ...messageFrom(prompt), id: messageId }, "unsent");
        await this.withdraw(messageId);
      }
    } catch (error) {
      if (error instanceof acp.RequestError) conversation.addNotice("warning", messageOf(error));
    }
    this.onChange();
  }

  private async withdraw(messageId: string): Promise<boolean> {
    return (await this.request<{ withdrawn: boolean }>("_acp-agent/chat/withdraw", { messageId })).withdrawn;
  }
}
