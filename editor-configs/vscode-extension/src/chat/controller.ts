/** The ACP client: starts the agent, keeps one conversation open in it, and brings both back after a crash. */

import * as acp from "@agentclientprotocol/sdk/unstable";

import { AgentNotFound } from "../agent/locate";
import type { RunningAgent } from "../agent/process";
import { messageOf } from "../text";
import { choicesOf, Conversation, type ToolCallState } from "./conversation";
import type { ChatState, Connection } from "./messages";

export interface EditorFiles {
  read(path: string): Promise<string>;
  write(path: string, content: string): Promise<void>;
  noteToolCall(call: ToolCallState): void;
  promptEnded(): void;
}

/** What the client needs of the editor. */
export interface Editor {
  version: string;
  files: EditorFiles;
  isTrusted(): boolean;
  folders(): string[];
  start(cwd: string, app: acp.ClientApp): RunningAgent;
  /** The id of the conversation to come back to. */
  remembered: string | undefined;
}

const AUTH_REQUIRED = -32000;
const NOT_FOUND = -32002;
/** An agent that dies again this soon after a restart is left for the user to start. */
const CRASH_LOOP_MS = 10_000;

const ENDINGS: Partial<Record<acp.StopReason, string>> = {
  cancelled: "Stopped.",
  max_tokens: "The reply reached the model's output limit.",
  max_turn_requests: "The agent stopped at its limit of turns. Send a message to go on.",
  refusal: "The model declined to answer.",
};

export class ChatController {
  conversation: Conversation;
  private connection: Connection = { phase: "starting" };
  private running: RunningAgent | undefined;
  private opening = Promise.resolve();
  private openIn = ""; // the folders that the session was given
  private prompts = 0; // that are not answered yet
  private unsent: acp.ContentBlock[][] = [];
  private lastCrash = -Infinity;

  constructor(
    private readonly editor: Editor,
    private readonly onChange: () => void,
  ) {
    this.conversation = this.newConversation();
  }

  get state(): ChatState {
    const { options, commands, todos, usage } = this.conversation;
    const pickers = options
      .filter((option) => option.type === "select")
      .map((option) => ({
        id: option.id,
        name: option.name,

        current: choicesOf(option).find(({ value }) => value === option.currentValue)?.name ?? option.currentValue,
      }));
    return { connection: this.connection, isBusy: this.isBusy, pickers, commands, todos, usage };
  }

  get isBusy(): boolean {
    return this.prompts > 0;
  }

  /** Start a new process, in the same conversation. */
  restart(): Promise<void> {
    return this.inTurn(async () => {
      await this.stop();
      await this.openNow(this.editor.remembered);
    });
  }

  /** Without an id, a new conversation. */
  open(id?: string): Promise<void> {
    return this.inTurn(() => this.openNow(id));
  }

  /** A session's folders are fixed when it is opened. While a prompt runs, this waits for its end. */
  async followFolders(): Promise<void> {
    if (!this.isBusy && this.openIn !== this.editor.folders().join("\n")) await this.open(this.editor.remembered);
  }

  /** During a prompt, the agent takes another as steering. One that cannot be sent yet is sent once it can. */
  async send(prompt: acp.ContentBlock[]): Promise<void> {
    await this.opening;
    const { conversation, running } = this;
    conversation.addPrompt(prompt);
    if (!running || !conversation.id || this.connection.phase !== "ready") {
      this.unsent.push(prompt);
      await this.restart();
      return;
    }
    this.editor.remembered = conversation.id;
    this.prompts++;
    const request: acp.PromptRequest = { sessionId: conversation.id, prompt };
    const ending = await running.agent.request("session/prompt", request).then(
      ({ stopReason }) => stopReason,
      (error: unknown) => (error instanceof acp.RequestError ? error : undefined), // else the agent has gone
    );
    if (ending instanceof acp.RequestError && ending.code === AUTH_REQUIRED) {
      this.unsent.push(prompt);
      this.setConnection({ phase: "needs-setup", detail: messageOf(ending) });
    }
    // Prompts that steered share one ending, which is said once.
    if (--this.prompts > 0) return;
    conversation.endPrompt();
    this.editor.files.promptEnded();
    if (typeof ending === "string") {
      if (ENDINGS[ending]) conversation.addNotice(ending === "cancelled" ? "info" : "warning", ENDINGS[ending]);
    } else if (ending && ending.code !== AUTH_REQUIRED) {
      conversation.addNotice("error", messageOf(ending));
    }
    this.onChange();
    await this.followFolders();
  }

  async cancel(): Promise<void> {
    const { id } = this.conversation;
    if (!this.isBusy || !id) return;
    await this.running?.agent.notify("session/cancel", { sessionId: id });
    this.conversation.cancelRequests();
  }

  async choose(configId: string, value: string): Promise<void> {
    const { conversation } = this;
    const choice: acp.SetSessionConfigOptionRequest = { sessionId: conversation.id ?? "", configId, value };
    conversation.options = (await this.agent.request("session/set_config_option", choice)).configOptions;
    this.onChange();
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

  async delete(sessionId: string): Promise<void> {
    if (sessionId === this.conversation.id) await this.open();
    await this.agent.request("session/delete", { sessionId });
  }

  async stop(): Promise<void> {
    const { running } = this;
    this.running = undefined;
    running?.stop();
    await running?.ended;
  }

  private get agent(): acp.ClientContext {
    if (!this.running) throw new Error("The agent is not running. The chat says why.");
    return this.running.agent;
  }

  /** Opening twice at once would mix two replays. */
  private inTurn(step: () => Promise<void>): Promise<void> {
    this.opening = this.opening.then(step);
    return this.opening;
  }

  private async openNow(id: string | undefined): Promise<void> {
    const [cwd, ...additionalDirectories] = this.editor.folders();
    this.openIn = this.editor.folders().join("\n");
    if (!this.editor.isTrusted() || !cwd) {
      this.setConnection({ phase: cwd ? "untrusted" : "no-folder" });
      return;
    }
    this.setConnection({ phase: "starting" });
    let running = this.running;
    try {
      if (running) {
        await this.closeConversation(running.agent);
      } else {
        running = this.launch(cwd);
        await running.agent.request("initialize", introduction(this.editor.version));
      }
      await this.openSession(running.agent, { cwd, additionalDirectories, mcpServers: [] }, id);
      this.setConnection({ phase: "ready" });
      for (const prompt of this.unsent.splice(0)) void this.send(prompt);
    } catch (error) {
      this.conversation.id = undefined;
      this.setConnection(await failure(error, running));
    }
  }

  private async closeConversation(agent: acp.ClientContext): Promise<void> {
    const { id } = this.conversation;
    this.conversation.cancelRequests();
    if (id) await agent.request("session/close", { sessionId: id });
  }

  private async openSession(agent: acp.ClientContext, place: acp.NewSessionRequest, id?: string): Promise<void> {
    const earlier = this.conversation;
    const conversation = (this.conversation = this.newConversation());
    conversation.id = id;
    try {
      if (id) {
        conversation.options = (await agent.request("session/load", { ...place, sessionId: id })).configOptions ?? [];
      } else {
        const created = await agent.request("session/new", place);
        [conversation.id, conversation.options] = [created.sessionId, created.configOptions ?? []];
      }
    } catch (error) {
      this.conversation = earlier;
      if (!(id && error instanceof acp.RequestError && error.code === NOT_FOUND)) throw error;
      await this.openSession(agent, place);
      this.conversation.addNotice("info", "The earlier conversation is no longer stored, so this is a new one.");
      return;
    }
    conversation.endPrompt();
    this.editor.remembered = id;
    if (id) void this.findTitle(conversation);
  }

  /** A replay need not repeat the title. The chat works without one, so a failure is not reported. */
  private async findTitle(conversation: Conversation): Promise<void> {
    const sessions = await this.list().catch(() => []);
    conversation.title ??= sessions.find(({ sessionId }) => sessionId === conversation.id)?.title ?? undefined;
    this.onChange();
  }

  private newConversation(): Conversation {
    // A replay shows old edits, which are not under review.
    return new Conversation(this.onChange, (call) => {
      if (this.isBusy) this.editor.files.noteToolCall(call);
    });
  }

  private launch(cwd: string): RunningAgent {
    const running = (this.running = this.editor.start(cwd, this.client()));
    void running.ended.then(async (how) => {
      if (this.running !== running) return; // we stopped it
      this.running = undefined;
      if (this.connection.phase !== "ready") return;
      if (Date.now() - this.lastCrash < CRASH_LOOP_MS) {
        this.setConnection({ phase: "failed", detail: `The agent stopped again. ${how}` });
        return;
      }
      this.lastCrash = Date.now();
      await this.restart();
      const outcome = this.state.connection.phase === "ready" ? ", and was restarted in this conversation" : "";
      this.conversation.addNotice("warning", `The agent stopped unexpectedly${outcome}.`, how);
    });
    return running;
  }

  private client(): acp.ClientApp {
    const { files } = this.editor;
    return acp
      .client({ name: "acp-agent-vscode" })
      .onNotification("session/update", ({ params }) => this.conversation.apply(params))
      .onRequest("session/request_permission", async ({ params, signal }) => {
        const optionId = await this.conversation.askPermission(params, signal);
        return { outcome: optionId === undefined ? { outcome: "cancelled" } : { outcome: "selected", optionId } };
      })
      .onRequest("elicitation/create", async ({ params, signal }) => {
        if (!acp.CreateElicitationRequest.isForm(params)) throw acp.RequestError.invalidParams("Only forms are shown.");
        const content = await this.conversation.askForm(params.message, params.requestedSchema, signal);
        return content ? { action: "accept", content } : { action: "decline" };
      })
      .onRequest("fs/read_text_file", async ({ params: { path, line, limit } }) => {
        const text = await files.read(path).catch(explained);
        if (!line && !limit) return { content: text };
        const lines = text.split(/(?<=\n)/).slice((line || 1) - 1);
        return { content: lines.slice(0, limit ?? undefined).join("") };
      })
      .onRequest("fs/write_text_file", ({ params }) => files.write(params.path, params.content).catch(explained));
  }

  private setConnection(connection: Connection): void {
    this.connection = connection;
    this.onChange();
  }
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
    _meta: { "acp-agent": { profile: { restores_format: true, wraps_titles: true } } },
  };
}

async function failure(error: unknown, running: RunningAgent | undefined): Promise<Connection> {
  const detail = messageOf(error);
  if (error instanceof AgentNotFound) return { phase: "not-found", detail };
  if (error instanceof acp.RequestError)
    return { phase: error.code === AUTH_REQUIRED ? "needs-setup" : "failed", detail };
  running?.stop();
  return { phase: "failed", detail: running ? `The agent stopped. ${await running.ended}` : detail };
}

/** The SDK would send any other error as "Internal error", and the model needs the reason. */
function explained(error: unknown): never {
  throw error instanceof acp.RequestError ? error : new acp.RequestError(-32603, messageOf(error));
}
