/**
 * Draws hunks in the editor: colour on added lines, Keep and Reject above them, and the removed lines.
 *
 * The only stable way to show extra lines inside a file is a comment thread, which is bulky. So a single short line
 * is shown after the line that replaced it, and a comment thread is used for anything longer.
 */

import * as vscode from "vscode";

import { fenced, plural } from "../text";
import type { Hunk } from "./baseline";
import type { Review } from "./review";

/** The widest that a line and the removed line after it may be together, so that both fit on the screen. */
const MAX_INLINE_COLUMNS = 90;
/** Each is a widget that the editor must lay out. Later hunks show their removed lines on hover until there is room. */
const MAX_COMMENT_THREADS = 100;
const REDRAW_DELAY_MS = 30;

const color = (id: string) => new vscode.ThemeColor(id);

export class HunkMarks implements vscode.CodeLensProvider {
  private readonly lensesChanged = new vscode.EventEmitter<void>();
  readonly onDidChangeCodeLenses = this.lensesChanged.event;
  private readonly added = vscode.window.createTextEditorDecorationType({
    isWholeLine: true,
    backgroundColor: color("diffEditor.insertedLineBackground"),
    borderColor: color("editorGutter.addedBackground"),
    borderStyle: "solid",
    borderWidth: "0 0 0 2px",
    overviewRulerColor: color("editorOverviewRuler.addedForeground"),
    overviewRulerLane: vscode.OverviewRulerLane.Full,
  });
  private readonly deletion = vscode.window.createTextEditorDecorationType({
    isWholeLine: true,
    borderColor: color("editorGutter.deletedBackground"),
    borderStyle: "solid",
    borderWidth: "2px 0 0 0",
    overviewRulerColor: color("editorOverviewRuler.deletedForeground"),
    overviewRulerLane: vscode.OverviewRulerLane.Full,
  });
  private readonly removed = vscode.window.createTextEditorDecorationType({
    after: {
      margin: "0 0 0 3ch",
      color: color("editor.foreground"),
      backgroundColor: color("diffEditor.removedTextBackground"),
      textDecoration: "line-through",
    },
  });
  private readonly comments = vscode.comments.createCommentController("acpAgent", "Lines that the agent removed");
  private threads = new Map<string, vscode.CommentThread>();
  private timer: NodeJS.Timeout | undefined;
  private readonly subscriptions: vscode.Disposable;

  constructor(private readonly review: Review) {
    const redrawSoon = () => (this.timer ??= setTimeout(() => this.redraw(), REDRAW_DELAY_MS));
    this.subscriptions = vscode.Disposable.from(
      ...[this.lensesChanged, this.added, this.deletion, this.removed, this.comments],
      vscode.languages.registerCodeLensProvider({ scheme: "file" }, this),
      review.onDidChange(redrawSoon),
      vscode.window.onDidChangeVisibleTextEditors(redrawSoon),
      vscode.window.tabGroups.onDidChangeTabs(redrawSoon),
    );
    this.redraw();
  }

  provideCodeLenses(document: vscode.TextDocument): vscode.CodeLens[] {
    const hunks = this.hunksIn(document);
    return hunks.flatMap((hunk, index) => {
      const { range } = firstLine(document, hunk);
      const lens = (title: string, command: string, tooltip: string, ...given: unknown[]) =>
        new vscode.CodeLens(range, { title, command: `acpAgent.${command}`, tooltip, arguments: given });
      const next = lens(`${index + 1} of ${hunks.length} $(arrow-down)`, "nextHunk", "Next hunk", document.uri, hunk);
      return [
        lens("$(check) Keep", "keepHunk", "Keep this hunk", document.uri, hunk),
        lens("$(discard) Reject", "rejectHunk", "Take this hunk back", document.uri, hunk),
        ...(hunks.length > 1 ? [next] : []),
      ];
    });
  }

  dispose(): void {
    clearTimeout(this.timer);
    this.subscriptions.dispose();
  }

  private hunksIn({ uri }: vscode.TextDocument): readonly Hunk[] {
    return (uri.scheme === "file" && this.review.get(uri.fsPath)?.marks) || [];
  }

  private redraw(): void {
    this.timer = undefined;
    // A diff view has no view column. It shows the removed lines itself.
    const editors = vscode.window.visibleTextEditors.filter((editor) => editor.viewColumn && !isInDiffView(editor));
    for (const editor of vscode.window.visibleTextEditors) {
      this.decorate(editor, editors.includes(editor) ? this.hunksIn(editor.document) : []);
    }
    const earlier = this.threads;
    this.threads = new Map();
    for (const document of new Set(editors.map((editor) => editor.document))) this.showRemovedLines(document, earlier);
    for (const [key, thread] of earlier) if (!this.threads.has(key)) thread.dispose();
    this.lensesChanged.fire();
  }

  private decorate(editor: vscode.TextEditor, hunks: readonly Hunk[]): void {
    const { document } = editor;
    const added = hunks.filter((hunk) => hunk.end > hunk.start);
    const deletions = hunks.filter((hunk) => hunk.end === hunk.start && hunk.start < document.lineCount);
    editor.setDecorations(
      this.added,
      added.map((hunk) => new vscode.Range(hunk.start, 0, hunk.end - 1, 0)),
    );
    editor.setDecorations(
      this.deletion,
      deletions.map((hunk) => firstLine(document, hunk).range),
    );
    editor.setDecorations(
      this.removed,
      hunks
        .filter((hunk) => hunk.removed.length)
        .map((hunk) => ({
          range: firstLine(document, hunk).range,
          hoverMessage: removedLines(hunk),
          renderOptions: fitsInline(document, hunk) ? { after: { contentText: hunk.removed[0]?.trim() } } : undefined,
        })),
    );
  }

  /** A thread that is still right is reused, so that the file does not jump while the user types. */
  private showRemovedLines(document: vscode.TextDocument, earlier: Map<string, vscode.CommentThread>): void {
    const hunks = this.hunksIn(document).filter((hunk) => hunk.removed.length && !fitsInline(document, hunk));
    for (const hunk of hunks.slice(0, MAX_COMMENT_THREADS)) {
      let key = [document.uri.fsPath, ...hunk.removed].join("\n");
      while (this.threads.has(key)) key += "\0";
      // A thread shows below its line, so at the top of a file it has to follow the hunk.
      const line = Math.max(0, Math.min(hunk.start || hunk.end, document.lineCount) - 1);
      const range = new vscode.Range(line, 0, line, 0);
      const thread = earlier.get(key) ?? this.newThread(document, hunk, range);
      if (thread.range?.start.line !== line) thread.range = range;
      this.threads.set(key, thread);
    }
  }

  private newThread(document: vscode.TextDocument, hunk: Hunk, range: vscode.Range): vscode.CommentThread {
    const comment = { author: { name: "" }, body: removedLines(hunk), mode: vscode.CommentMode.Preview };
    const thread = this.comments.createCommentThread(document.uri, range, [comment]);
    thread.label = `${plural(hunk.removed.length, "line")} removed`;
    thread.canReply = false;
    thread.collapsibleState = vscode.CommentThreadCollapsibleState.Expanded;
    return thread;
  }
}

function isInDiffView(editor: vscode.TextEditor): boolean {
  const group = vscode.window.tabGroups.all.find((each) => each.viewColumn === editor.viewColumn);
  return !(group?.activeTab?.input instanceof vscode.TabInputText);
}

function firstLine(document: vscode.TextDocument, hunk: Hunk): vscode.TextLine {
  return document.lineAt(Math.min(hunk.start, document.lineCount - 1));
}

function fitsInline(document: vscode.TextDocument, hunk: Hunk): boolean {
  const [old, now] = [hunk.removed[0]?.trim(), firstLine(document, hunk).text];
  if (hunk.removed.length !== 1 || hunk.end === hunk.start || !old || old === now.trim()) return false;
  return now.length + old.length <= MAX_INLINE_COLUMNS;
}

function removedLines(hunk: Hunk): vscode.MarkdownString {
  // The padding lines them up with the code below, past the gutter.
  return new vscode.MarkdownString(fenced(hunk.removed.map((line) => `-     ${line}`).join("\n"), "diff"));
}
