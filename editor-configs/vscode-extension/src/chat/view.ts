/** The chat's side view: sends the webview what has changed, and does what it asks. It never takes the focus unasked. */

import * as vscode from "vscode";

import { registerCommands, showError } from "../errors";
import type { ReviewActions } from "../review/actions";
import type { DiffViews } from "../review/diff-views";
import { displayName } from "../review/documents";
import { lineCount, type PendingFile, type Review } from "../review/review";
import { ActiveFile } from "./active-file";
import { ActivityNotices } from "./activity";
import { findMentions, pathAttachment, selectionAttachments, terminalAttachment } from "./attachments";
import { ChatController, type Editor } from "./controller";
import type { Conversation } from "./conversation";
import * as dialogs from "./dialogs";
import type { Action, Attachment, ChangeSummary, FromWebview, Outgoing, ToWebview } from "./messages";
import { page } from "./page";
import { runSetup } from "./setup";
import { LastCommand } from "./terminal";
import { WorkspaceFiles } from "./workspace-files";

const VIEW = "acpAgent.chat";
/** Updates are gathered for this long, so that a fast model costs about one message for every second frame. */
const BATCH_MS = 30;
/** A long conversation is sent in pieces, none of which holds up a frame. */
const PATCHES_PER_MESSAGE = 250;

const DRAFT_ATTACHMENTS = "draft";

const COMMANDS: Record<Action, string> = {
  stop: "acpAgent.stop",
  retry: "acpAgent.retry",
  addTerminal: "acpAgent.addTerminal",
  restart: "acpAgent.restart",
  setup: "acpAgent.setup",
  showLog: "acpAgent.showLog",
  chooseProgram: "acpAgent.chooseProgram",
  showChanges: "acpAgent.showChanges",
  keepAll: "acpAgent.keepAll",
  rejectAll: "acpAgent.rejectAll",
  trust: "workbench.trust.manage",
  openFolder: "vscode.openFolder",
};

export interface ReviewParts {
  review: Review;
  actions: ReviewActions;
  views: DiffViews;
}

export class ChatView implements vscode.WebviewViewProvider {
  readonly controller: ChatController;
  hasFocus = false;
  private view: vscode.WebviewView | undefined;
  private isListening = false;
  private hasStarted = false;
  private held: ToWebview[] = []; // until the webview listens
  private shown: Conversation | undefined;
  private shownOutbox: readonly Outgoing[] | undefined;
  private shownChanges: PendingFile[] | undefined;
  private readonly lastSent = new Map<string, string>();
  private timer: NodeJS.Timeout | undefined;
  private readonly updated = new vscode.EventEmitter<void>();
  private readonly files = new WorkspaceFiles();
  private readonly terminal = new LastCommand();
  private readonly activeFile = new ActiveFile(() => this.updateSoon());
  private readonly notices = new ActivityNotices(({ id }) => void this.reveal(id).catch(showError));
  private readonly subscriptions: vscode.Disposable;

  constructor(
    private readonly extensionUri: vscode.Uri,
    private readonly editor: Editor,
    private readonly parts: ReviewParts,
  ) {
    const controller = (this.controller = new ChatController(editor, () => this.updateSoon()));
    const restart = () => this.hasStarted && controller.restart();
    this.subscriptions = vscode.Disposable.from(
      this.updated,
      this.terminal,
      this.activeFile,
      this.notices,
      vscode.window.registerWebviewViewProvider(VIEW, this, { webviewOptions: { retainContextWhenHidden: true } }),
      parts.review.onDidChange(() => this.updateSoon()),
      vscode.workspace.onDidGrantWorkspaceTrust(restart),
      vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("acpAgent.path") && restart()),
      vscode.workspace.onDidChangeWorkspaceFolders(() => this.hasStarted && controller.open()),
      registerCommands({
        focusChat: () => this.focus(),
        showWaiting: () => this.reveal(controller.sessions.find(({ activity }) => activity === "waiting")?.id),
        stop: () => controller.current.cancel(),
        retry: () => this.retry(),
        restart: () => controller.restart(),
        setup: () => this.setUp(),
        chooseProgram: dialogs.chooseProgram,
        newConversation: () => Promise.all([this.focus(), controller.show()]),
        listConversations: () => this.listConversations(),
        addTerminal: async () => this.attach([await terminalAttachment(this.terminal)]),
        addSelection: () => this.attachActive(),
        addFile: (uri?: vscode.Uri, all?: vscode.Uri[]) => (uri ? this.attachPaths(all ?? [uri]) : this.attachActive()),
      }),
    );
  }

  resolveWebviewView(view: vscode.WebviewView): void {
    const { webview } = (this.view = view);
    const assets = vscode.Uri.joinPath(this.extensionUri, "dist");
    const address = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(assets, name)).toString();
    webview.options = { enableScripts: true, enableForms: false, localResourceRoots: [assets] };
    webview.html = page(webview.cspSource, address("chat.js"), address("style.css"));
    webview.onDidReceiveMessage((message: FromWebview) => this.receive(message).catch(showError));
    view.onDidChangeVisibility(() => this.updateSoon());
    view.onDidDispose(() => {
      [this.view, this.isListening, this.hasFocus] = [undefined, false, false];
    });
    this.start();
  }

  dispose(): void {
    clearTimeout(this.timer);
    this.subscriptions.dispose();
  }

  start(): void {
    if (!this.hasStarted) void this.controller.open();
    this.hasStarted = true;
  }

  /** Send an instruction that was typed in an editor, with that editor's selection. The focus stays there. */
  async ask(text: string, about?: vscode.TextEditor): Promise<void> {
    const attachments = about ? selectionAttachments(about) : [];
    this.start();
    await vscode.commands.executeCommand(`${VIEW}.focus`, { preserveFocus: true });
    await this.controller.send({ text, attachments });
  }

  private async focus(): Promise<void> {
    await vscode.commands.executeCommand(`${VIEW}.focus`);
    this.post({ type: "focus" });
  }

  private async reveal(id: string | undefined): Promise<void> {
    await Promise.all([id && this.controller.show(id), this.focus()]);
  }

  private async setUp(): Promise<void> {
    const model = await runSetup();
    if (model) await Promise.all([this.focus(), this.controller.resume(model)]);
  }

  private async retry(): Promise<void> {
    const { current } = this.controller;
    await (current.connection.phase === "ready" ? current.retry() : this.controller.resume());
  }

  private async listConversations(): Promise<void> {
    this.start();
    const before = this.controller.current;
    await dialogs.pickConversation(this.controller, this.updated.event);
    if (this.controller.current !== before) await this.focus();
  }

  private async attachActive(): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    if (!editor) throw new Error("Open a file first.");
    await this.attach(selectionAttachments(editor));
  }

  private async attachPaths(uris: vscode.Uri[]): Promise<void> {
    const attachments = uris.map(async (uri) => {
      const { type } = await vscode.workspace.fs.stat(uri);
      return pathAttachment(uri.fsPath, (type & vscode.FileType.Directory) !== 0);
    });
    await this.attach(await Promise.all(attachments));
  }

  private async attach(attachments: Attachment[]): Promise<void> {
    this.post({ type: "addToDraft", draft: { text: "", attachments } });
    await this.focus();
  }

  private async receive(message: FromWebview): Promise<void> {
    const { controller } = this;
    const session = controller.current;
    switch (message.type) {
      case "ready":
        this.isListening = true;
        this.shown = this.shownOutbox = this.shownChanges = undefined;
        this.lastSent.clear();
        this.post({
          type: "addToDraft",
          draft: { text: "", attachments: this.editor.lists.get(DRAFT_ATTACHMENTS) as Attachment[] },
        });
        this.update();
        for (const held of this.held.splice(0)) this.post(held);
        break;
      case "focused":
        this.hasFocus = message.hasFocus;
        break;
      case "action":
        await vscode.commands.executeCommand(COMMANDS[message.action]);
        break;
      case "send": {
        const { text, attachments } = message.draft;
        const draft = {
          text,
          attachments: [...attachments, ...this.activeFile.attachmentsFor(message.draft, session)],
        };
        await (message.replaces ? session.replace(message.replaces, draft) : controller.send(draft));
        break;
      }
      case "keepAttachments":
        this.editor.lists.set(DRAFT_ATTACHMENTS, message.attachments);
        break;
      case "removeActiveFile":
        this.activeFile.remove();
        break;
      case "outgoing":
        await this.decideOutgoing(message.action, message.id);
        break;
      case "restore":
        await session.restore(message.messageId);
        break;
      case "switch":
        await this.reveal(message.id);
        break;
      case "answer":
        session.conversation.answer(message.id, message.answer);
        break;
      case "pick":
        await dialogs.pickOption(session, message.id);
        await this.focus();
        break;
      case "findMentions":
        this.post({
          ...message,
          type: "mentions",
          found: await findMentions(message.query, this.files),
        });
        break;
      case "findPaths": {
        const found = await Promise.all(message.paths.map((path) => this.files.matching(path)));
        this.post({ type: "paths", exists: message.paths.map((path, index) => [path, Boolean(found[index]?.length)]) });
        break;
      }
      case "openPath":
        await dialogs.openPath(this.files, message.path, message.line);
        break;
      case "openDiff": {
        const diff = session.conversation.diffOf(message.id, message.path);
        if (diff) await this.parts.views.showEdit(diff.path, diff.oldText ?? "", diff.newText);
        break;
      }
      case "review": {
        const { review, actions } = this.parts;
        const file = review.get(message.path);
        if (message.action !== "reveal") await actions.decide({ decision: message.action, paths: [message.path] });
        else if (file) await actions.reveal(file);
        break;
      }
      case "copy":
        await vscode.env.clipboard.writeText(message.text);
        break;
      case "insert":
        await dialogs.insert(message.text);
        break;
      case "error":
        showError(message.text);
    }
  }

  private async decideOutgoing(action: "send" | "edit" | "remove", id: string): Promise<void> {
    const draft = await this.controller.current.takeBack(id);
    if (!draft) throw new Error("That message has already been sent.");
    if (action === "send") await this.controller.send(draft);
    else if (action === "edit") this.post({ type: "addToDraft", draft });
  }

  private post(message: ToWebview): void {
    if (this.isListening) void this.view?.webview.postMessage(message);
    else this.held.push(message);
  }

  private postIfChanged(message: ToWebview): void {
    const json = JSON.stringify(message);
    if (this.lastSent.get(message.type) !== json) this.post(message);
    this.lastSent.set(message.type, json);
  }

  private updateSoon(): void {
    this.timer ??= setTimeout(() => this.update(), BATCH_MS);
  }

  private update(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    const { sessions, current } = this.controller;
    this.notices.update(sessions, current, this.view);
    this.updated.fire();
    const [{ conversation, outbox }, { state }] = [current, this.controller];
    if (!this.view || !this.isListening) return;
    const title = conversation.title ?? "";
    if (this.view.title !== title) this.view.title = title;
    this.postIfChanged({ type: "state", state });
    const { files } = this.parts.review;
    if (this.shownChanges !== files) this.postIfChanged({ type: "changes", files: files.map(summaryOf) });
    this.shownChanges = files;
    this.postIfChanged({ type: "activeFile", chip: this.activeFile.chip(current) });
    if (state.connection.phase !== "starting") this.sendItems(conversation); // a replay is shown once it is whole
    if (this.shownOutbox !== outbox.messages) this.post({ type: "outbox", messages: outbox.messages });
    this.shownOutbox = outbox.messages;
  }

  private sendItems(conversation: Conversation): void {
    const isNew = this.shown !== conversation;
    this.shown = conversation;
    if (isNew) this.post({ type: "clear" });
    const patches = conversation.takePatches(isNew);
    while (patches.length) this.post({ type: "patches", patches: patches.splice(0, PATCHES_PER_MESSAGE) });
  }
}

function summaryOf({ path, oldPath, status, hunks }: PendingFile): ChangeSummary {
  const count = (side: "added" | "removed") => hunks.reduce((sum, hunk) => sum + lineCount(hunk[side]), 0);
  const oldName = oldPath && displayName(oldPath);
  return { path, name: displayName(path), oldName, state: status, added: count("added"), removed: count("removed") };
}
