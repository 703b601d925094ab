/** As much of VS Code as reading and writing one open file needs. The tests load it in place of `vscode`. */

export class Position {
  constructor(
    readonly line: number,
    readonly character: number,
  ) {}
}

export class Range {
  readonly start: Position;
  readonly end: Position;

  constructor(...ends: [Position, Position] | [number, number, number, number]) {
    [this.start, this.end] =
      ends.length === 2 ? ends : [new Position(ends[0], ends[1]), new Position(ends[2], ends[3])];
  }
}

export const Uri = { file: (fsPath: string) => ({ scheme: "file", fsPath }) };
type FileUri = ReturnType<typeof Uri.file>;

export class Document {
  readonly uri: FileUri;
  version = 1;
  isDirty = false;

  constructor(
    path: string,
    private text: string,
  ) {
    this.uri = Uri.file(path);
    workspace.textDocuments.push(this);
  }

  getText(): string {
    return this.text;
  }

  replace({ start, end }: Range, text: string): void {
    const lines = this.text.split(/(?<=\n)/);
    const offset = ({ line, character }: Position) => lines.slice(0, line).join("").length + character;
    this.text = this.text.slice(0, offset(start)) + text + this.text.slice(offset(end));
    this.version++;
    this.isDirty = true;
  }

  save(): Promise<boolean> {
    this.isDirty = false;
    return Promise.resolve(true);
  }
}

export class TextEdit {
  constructor(
    readonly range: Range,
    readonly newText: string,
  ) {}
}

export class WorkspaceEdit {
  parts: [FileUri, Range, string][] = [];

  set(uri: FileUri, edits: TextEdit[]): void {
    this.parts = edits.map(({ range, newText }) => [uri, range, newText]);
  }
}

function opened({ fsPath }: FileUri): Document | undefined {
  return workspace.textDocuments.find(({ uri }) => uri.fsPath === fsPath);
}

const never = () => ({ dispose: () => undefined });

export const Disposable = { from: never };
export const EndOfLine = { CRLF: 2 };
export const [TabInputText, TabInputTextDiff] = [Document, Document];
export const tabs: { input: Document; isDirty: boolean }[] = [];
export const window = { onDidChangeTextEditorSelection: never, tabGroups: { activeTabGroup: {}, all: [{ tabs }] } };

export const workspace = {
  onWillSaveTextDocument: never,
  onDidSaveTextDocument: never,
  onDidSaveNotebookDocument: never,
  decode: (bytes: Buffer) => Promise.resolve(bytes.toString()),
  encode: (text: string) => Promise.resolve(Buffer.from(text)),
  notebookDocuments: [],
  textDocuments: [] as Document[],
  openTextDocument: (uri: FileUri) => Promise.resolve(opened(uri)),
  applyEdit({ parts }: WorkspaceEdit): Promise<boolean> {
    for (const [uri, range, text] of parts.toReversed()) opened(uri)?.replace(range, text);
    return Promise.resolve(true);
  },
};
