/** The chat's side view: sends the webview what has changed, and does what it asks. It never takes the focus unasked. */

import * as vscode from "vscode";

import { registerCommands, showError } from "../errors";
import type { ReviewActions } from "../review/actions";
import type { DiffViews } from "../review/diff-views";
import { displayName } from "../review/documents";
import type { Review } from "../review/review";
import { plural } from "../text";
import { blockOf, MentionSearch, pathAttachment, selectionAttachments } from "./attachments";
import { ChatController, type Editor } from "./controller";
import type { Conversation } from "./conversation";
import * as dialogs from "./dialogs";
import type { Action, Attachment, FromWebview, ToWebview } from "./messages";
import { page } from "./page";

const VIEW = "acpAgent.chat";
/** Updates are gathered for this long, so that a fast model costs about one message for every second frame. */
const BATCH_MS = 30;
/** A long conversation is sent in pieces, none of which holds up a frame. */
const PATCHES_PER_MESSAGE = 250;

const COMMANDS: Record<Action, string> = {
  stop: "acpAgent.stop",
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
  private readonly lastSent = new Map<string, string>();
  private timer: NodeJS.Timeout | undefined;
  private readonly mentions = new MentionSearch();
  private readonly status = vscode.window.createStatusBarItem("acpAgent.waiting", vscode.StatusBarAlignment.Left);
  private readonly subscriptions: vscode.Disposable;

  constructor(
    private readonly extensionUri: vscode.Uri,
    editor: Editor,
    private readonly parts: ReviewParts,
  ) {
    const controller = (this.controller = new ChatController(editor, () => this.updateSoon()));
    Object.assign(this.status, {
      name: "Agent Waiting",
      text: "$(bell-dot) The agent is waiting for you",
      command: "acpAgent.focusChat",
      backgroundColor: new vscode.ThemeColor("statusBarItem.warningBackground"),
    });
    const restart = () => this.hasStarted && controller.restart();
    const inChat = (action: () => Promise<void>) => async () => {
      await this.focus();
      await action();
    };
    this.subscriptions = vscode.Disposable.from(
      this.status,
      vscode.window.registerWebviewViewProvider(VIEW, this, { webviewOptions: { retainContextWhenHidden: true } }),
      parts.review.onDidChange(() => this.updateSoon()),
      vscode.workspace.onDidGrantWorkspaceTrust(restart),
      vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("acpAgent.path") && restart()),
      vscode.workspace.onDidChangeWorkspaceFolders(() => this.hasStarted && controller.followFolders()),
      registerCommands({
        focusChat: () => this.focus(),
        stop: () => controller.cancel(),
        restart: () => controller.restart(),
        setup: () => this.setUp(),
        chooseProgram: dialogs.chooseProgram,
        newConversation: inChat(() => dialogs.switchConversation(controller)),
        listConversations: () => this.listConversations(),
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

  private start(): void {
    if (!this.hasStarted) void this.controller.restart();
    this.hasStarted = true;
  }

  private async focus(): Promise<void> {
    await vscode.commands.executeCommand(`${VIEW}.focus`);
    this.post({ type: "focus" });
  }

  private async setUp(): Promise<void> {
    if (!(await dialogs.runSetup())) return;
    await this.focus();
    await this.controller.restart();
  }

  private async listConversations(): Promise<void> {
    this.start();
    const before = this.controller.conversation;
    await dialogs.pickConversation(this.controller);
    if (this.controller.conversation !== before) await this.focus();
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
    this.post({ type: "attach", attachments });
    await this.focus();
  }

  private async receive(message: FromWebview): Promise<void> {
    const { controller } = this;
    switch (message.type) {
      case "ready":
        [this.isListening, this.shown] = [true, undefined];
        this.lastSent.clear();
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
        const words = message.text ? [{ type: "text" as const, text: message.text }] : [];
        await controller.send([...words, ...message.attachments.map(blockOf)]);
        break;
      }
      case "answer":
        controller.conversation.answer(message.id, message.answer);
        break;
      case "pick":
        await dialogs.pickOption(controller, message.id);
        await this.focus();
        break;
      case "findMentions":
        this.post({ type: "mentions", query: message.query, found: await this.mentions.find(message.query) });
        break;
      case "openPath":
        await dialogs.openPath(message.path, message.line);
        break;
      case "openDiff": {
        const diff = controller.conversation.diffOf(message.id, message.path);
        if (diff) await this.parts.views.showEdit(diff.path, diff.oldText ?? "", diff.newText);
        break;
      }
      case "review": {
        const { review, actions } = this.parts;
        const file = review.get(message.path);
        if (file) await (message.action === "reveal" ? actions.reveal(file) : actions.decide(message.action, file));
        break;
      }
      case "copy":
        await vscode.env.clipboard.writeText(message.text);
        break;
      case "error":
        showError(message.text);
    }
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
    const { conversation, state } = this.controller;
    this.showWaiting(conversation.waitingCount);
    if (!this.view || !this.isListening) return;
    const title = conversation.title ?? "";
    if (this.view.title !== title) this.view.title = title;
    this.postIfChanged({ type: "state", state });
    this.postIfChanged({
      type: "changes",
      files: this.parts.review.files.map((file) => ({
        path: file.path,
        name: displayName(file.path),
        state: file.deleted ? "deleted" : file.movedFrom ? "moved" : file.isNew ? "new" : "edited",
        ...file.lineCounts,
      })),
    });
    if (state.connection.phase === "starting") return; // a replay is shown once it is whole
    const isNew = this.shown !== conversation;
    this.shown = conversation;
    if (isNew) this.post({ type: "clear" });
    const patches = conversation.takePatches(isNew);
    while (patches.length) this.post({ type: "patches", patches: patches.splice(0, PATCHES_PER_MESSAGE) });
  }

  private showWaiting(count: number): void {
    const value = this.view?.visible ? 0 : count;
    if (this.view && (this.view.badge?.value ?? 0) !== value) {
      // VS Code does not always remove a badge that is set to undefined, but it shows none for 0.
      this.view.badge = { value, tooltip: value ? `${plural(value, "request")} waiting` : "" };
    }
    if (value) this.status.show();
    else this.status.hide();
  }
}
