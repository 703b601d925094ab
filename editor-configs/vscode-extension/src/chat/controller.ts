/** The ACP client: starts the agent, keeps conversations open in it, and brings both back after a crash. */

import * as acp from "@agentclientprotocol/sdk/unstable";
import { z } from "zod";

import { AgentNotFound } from "../agent/locate";
import type { RunningAgent } from "../agent/process";
import { messageOf } from "../text";
import { choicesOf } from "./conversation";
import type { ChatState, Connection, Draft } from "./messages";
import type { Lists } from "./outbox";
import { AUTH_REQUIRED, ChatSession } from "./session";

export interface EditorFiles {
  read(path: string): Promise<string>;
  /** Gives the text as a formatter left it, if one changed it. */
  write(path: string, content: string, base?: string): Promise<string | undefined>;
}

export interface FileErrors {
  path: string;
  version?: number;
  checked?: boolean;
  diagnostics: object[];
}

export interface EditorState {
  unsaved(): { path: string }[];
  diagnostics(changed: string[], waitMs: number): Promise<FileErrors[]>;
}

/** What the client needs of the editor. */
export interface Editor {
  version: string;
  files: EditorFiles;
  state: EditorState;
  lists: Lists;
  /** The pending changes may be others now, in these files or in any. */
  onReviewChanged(paths?: string[]): void;
  isTrusted(): boolean;
  folders(): string[];
  start(cwd: string, app: acp.ClientApp): RunningAgent;
  /** The id of the conversation to come back to. */
  remembered: string | undefined;
}

/** An agent that dies again this soon after a restart is left for the user to start. */
const CRASH_LOOP_MS = 10_000;
/** Each open conversation keeps its MCP servers running, so the oldest idle ones are closed. */
const MAX_IDLE_SESSIONS = 4;

class AgentTooOld extends Error {}

export class ChatController {
  /** The one that the chat shows. */
  current: ChatSession;
  /** The one that was shown last comes first. */
  sessions: ChatSession[];
  private running: RunningAgent | undefined;
  private opening = Promise.resolve();
  private lastCrash = -Infinity;

  constructor(
    private readonly editor: Editor,
    private readonly onChange: () => void,
  ) {
    this.current = this.newSession(editor.remembered);
    this.sessions = [this.current];
  }

  get state(): ChatState {
    const { connection, isBusy, canRetry, conversation } = this.current;
    const { options, commands, todos, usage } = conversation;
    const pickers = options
      .filter((option) => option.type === "select")
      .map((option) => ({
        id: option.id,
        name: option.name,
        current: choicesOf(option).find(({ value }) => value === option.currentValue)?.name ?? option.currentValue,
        isDangerous: option.currentValue === "full-access",
      }));
    const others = this.sessions.flatMap(({ id, activity, conversation: { title = "Untitled" } }) =>
      id && activity && id !== this.current.id ? [{ id, title, activity }] : [],
    );
    return { connection, isBusy, canRetry, others, pickers, commands, todos, usage };
  }

  /** Any that is open, for what belongs to the project. */
  get openSession(): ChatSession {
    return this.sessions.find(({ isOpen }) => isOpen) ?? this.current;
  }

  /** Start a new process, in the same conversation. */
  async restart(): Promise<void> {
    await this.inTurn(() => this.stop());
    await this.open();
  }

  /** Without an id, a new conversation. The one that is left goes on with its work. */
  async show(id?: string): Promise<void> {
    // A new one that holds messages is used again, but they are not sent unasked.
    const isWanted = (each: ChatSession) => (id ? each.id === id : each.outbox.isUnnamed && !each.isBlank);
    const session = this.sessions.find(isWanted) ?? this.newSession(id);
    if (!id) for (const message of session.outbox.inState("held")) session.outbox.put(message, "unsent");
    const others = this.sessions.filter((each) => each !== session);
    const idle = others.filter((each) => !each.activity && !each.hasJobs && !each.isBlank);
    const closing = [...others.filter((each) => each.isBlank), ...idle.slice(MAX_IDLE_SESSIONS)];
    [this.current, this.sessions] = [session, [session, ...others.filter((each) => !closing.includes(each))]];
    this.editor.remembered = id;
    this.onChange();
    for (const each of closing) void this.inTurn(() => each.close().catch(() => undefined));
    await this.open();
  }

  /** Open a conversation, unless it is open with the workspace's folders, and send what was held for it. */
  async open(session = this.current): Promise<void> {
    await this.inTurn(() => this.openNow(session));
    void session.sendHeld();
  }

  /** One that cannot be sent yet is sent once it can. */
  async send(draft: Draft): Promise<void> {
    const session = this.current;
    session.hold(draft);
    await this.inTurn(() => this.openNow(session));
    await session.sendHeld();
  }

  /** Go on with the key and the settings as they are now, and with the model that was just set up. */
  async resume(model?: string): Promise<void> {
    const session = this.current;
    const wasRefused = session.connection.phase === "needs-setup";
    if (!session.isBusy) session.forget();
    await this.inTurn(() => this.openNow(session));
    if (model && session.isOpen) await session.choose("model", model);
    await (wasRefused && session.canRetry ? session.retry() : session.sendHeld());
  }

  async list(): Promise<acp.SessionInfo[]> {
    await this.opening;
    const sessions: acp.SessionInfo[] = [];
    let cursor: string | null | undefined;
    do {
      const page = await this.agent.request("session/list", { cwd: this.editor.folders()[0], cursor });
      sessions.push(...page.sessions);
      cursor = page.nextCursor;
    } while (cursor);
    return sessions;
  }

  async rename(sessionId: string, title: string): Promise<void> {
    await this.agent.request("session/set_title", { sessionId, title });
  }

  async delete(sessionId: string): Promise<void> {
    const session = this.sessions.find(({ id }) => id === sessionId) ?? this.newSession(sessionId);
    if (session === this.current) await this.show();
    this.sessions = this.sessions.filter((each) => each !== session);
    await session.close();
    await this.agent.request("session/delete", { sessionId });
    session.outbox.clear();
  }

  async stop(): Promise<void> {
    const { running } = this;
    this.forgetAgent();
    running?.stop();
    await running?.ended;
  }

  private get agent(): acp.ClientContext {
    if (!this.running) throw new Error("The agent is not running. The chat says why.");
    return this.running.agent;
  }

  /** One at a time, so that there is one process, and at most one conversation that awaits its id. */
  private inTurn(step: () => Promise<void>): Promise<void> {
    this.opening = this.opening.then(step);
    return this.opening;
  }

  private async openNow(session: ChatSession): Promise<void> {
    const [cwd = "", ...additionalDirectories] = this.editor.folders();
    const place = { cwd, additionalDirectories, mcpServers: [] };
    if (!session.needsOpening(place) || !this.sessions.includes(session)) return;
    if (!this.editor.isTrusted() || !cwd) {
      this.setConnection(session, { phase: cwd ? "untrusted" : "no-folder" });
      return;
    }
    session.forget();
    this.setConnection(session, { phase: "starting" });
    let running = this.running;
    try {
      if (!running) await introduce((running = this.launch(cwd)).agent, this.editor.version);
      await session.open(running.agent, place);
      if (session === this.current) this.editor.remembered = session.outbox.isUnnamed ? undefined : session.id;
      this.setConnection(session, { phase: "ready" });
      this.editor.onReviewChanged();
    } catch (error) {
      this.setConnection(session, await failure(error, running));
    }
  }

  private newSession(id: string | undefined): ChatSession {
    return new ChatSession(id, this.editor.lists, this.onChange, (session) => {
      if (session === this.current) this.editor.remembered = session.id;
    });
  }

  /** The first updates of a new conversation may be handled before the response that gives its id. */
  private sessionOf(sessionId: string): ChatSession | undefined {
    const known = this.sessions.find(({ id, conversation }) => id === sessionId || conversation.hasChild(sessionId));
    return known ?? this.sessions.find(({ id, connection }) => !id && connection.phase === "starting");
  }

  private forgetAgent(): void {
    this.running = undefined;
    for (const session of this.sessions) session.forget();
  }

  private launch(cwd: string): RunningAgent {
    const running = (this.running = this.editor.start(cwd, this.client()));
    void running.ended.then(async (how) => {
      if (this.running !== running) return; // we stopped it
      const session = this.current;
      const wasOpen = session.isOpen;
      this.forgetAgent();
      if (!wasOpen) return;
      if (Date.now() - this.lastCrash < CRASH_LOOP_MS) {
        this.setConnection(session, { phase: "failed", detail: `The agent stopped again. ${how}` });
        return;
      }
      this.lastCrash = Date.now();
      await this.open(session);
      const outcome = session.connection.phase === "ready" ? ", and was restarted in this conversation" : "";
      session.conversation.addNotice("warning", `The agent stopped unexpectedly${outcome}.`, how);
    });
    return running;
  }

  private client(): acp.ClientApp {
    const { files, state } = this.editor;
    const changed = z.object({ paths: z.array(z.string()).optional() });
    const check = z.object({ changed: z.array(z.string()), waitMs: z.number() });
    return acp
      .client({ name: "acp-agent-vscode" })
      .onNotification("session/update", ({ params }) => this.sessionOf(params.sessionId)?.apply(params))
      .onRequest("session/request_permission", async ({ params, signal }) => {
        const optionId = await this.sessionOf(params.sessionId)?.ask((each) => each.askPermission(params, signal));
        return { outcome: optionId === undefined ? { outcome: "cancelled" } : { outcome: "selected", optionId } };
      })
      .onRequest("elicitation/create", async ({ params, signal }) => {
        if (!acp.CreateElicitationRequest.isForm(params)) throw acp.RequestError.invalidParams("Only forms are shown.");
        const session = "sessionId" in params ? this.sessionOf(params.sessionId) : this.current;
        const content = await session?.ask((each) => each.askForm(params.message, params.requestedSchema, signal));
        return content ? { action: "accept", content } : { action: "decline" };
      })
      .onRequest("fs/read_text_file", async ({ params: { path, line, limit } }) => {
        const text = await files.read(path).catch(explained);
        if (!line && !limit) return { content: text };
        const lines = text.split(/(?<=\n)/).slice((line || 1) - 1);
        return { content: lines.slice(0, limit ?? undefined).join("") };
      })
      .onRequest("fs/write_text_file", async ({ params: { path, content, _meta } }) => {
        const { base } = (_meta?.["acp-agent"] ?? {}) as { base?: string };
        const formatted = (await files.write(path, content, base).catch(explained)) ?? null;
        return { _meta: { "acp-agent": { formatted } } };
      })
      .onRequest("_acp-agent/editor/unsaved", z.unknown(), () => ({ files: state.unsaved() }))
      .onRequest("_acp-agent/editor/diagnostics", check, async ({ params }) => ({
        files: await state.diagnostics(params.changed, params.waitMs),
      }))
      .onNotification("_acp-agent/review/changed", changed, ({ params }) => this.editor.onReviewChanged(params.paths));
  }

  private setConnection(session: ChatSession, connection: Connection): void {
    session.connection = connection;
    this.onChange();
  }
}

async function introduce(agent: acp.ClientContext, version: string): Promise<void> {
  const { _meta } = await agent.request("initialize", introduction(version));
  if ((_meta?.["acp-agent"] as { chat?: boolean } | undefined)?.chat) return;
  throw new AgentTooOld("This acp-agent is older than the extension. Install it again from the same clone.");
}

function introduction(version: string): acp.InitializeRequest {
  return {
    protocolVersion: acp.PROTOCOL_VERSION,
    clientInfo: { name: "acp-agent-vscode", title: "ACP Agent for VS Code", version },
    clientCapabilities: {
      fs: { readTextFile: true, writeTextFile: true },
      session: { notices: {}, compaction: {} },
      subagents: {},
      elicitation: { form: {} },
      auth: { terminal: true },
    },
    _meta: {
      "acp-agent": { chat: true, review: true, editor: true, profile: { restores_format: true, wraps_titles: true } },
    },
  };
}

async function failure(error: unknown, running: RunningAgent | undefined): Promise<Connection> {
  const detail = messageOf(error);
  if (error instanceof AgentNotFound) return { phase: "not-found", detail };
  if (error instanceof acp.RequestError)
    return { phase: error.code === AUTH_REQUIRED ? "needs-setup" : "failed", detail };
  running?.stop();
  const how = await running?.ended;
  return { phase: "failed", detail: how && !(error instanceof AgentTooOld) ? `The agent stopped. ${how}` : detail };
}

/** The SDK would send any other error as "Internal error", and the model needs the reason. */
function explained(error: unknown): never {
  throw error instanceof acp.RequestError ? error : new acp.RequestError(-32603, messageOf(error));
}
