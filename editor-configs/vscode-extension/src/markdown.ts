/**
 * Markdown to HTML, for text that nobody vouches for. Raw HTML stays text, images become links, and a link is live only
 * if it goes to the web or to a file. The result is split into blocks, so that a growing reply redraws only its last.
 */

import highlighter from "highlight.js/lib/common";
import MarkdownIt, { type Env, type Token } from "markdown-it";

export interface Block {
  /** Where it starts in the text. */
  offset: number;
  /** Equal sources give equal HTML. */
  source: string;
  html(): string;
}

/** Highlighting costs about a millisecond for each 1,000 characters, and an unfinished block pays at every update. */
const MAX_HIGHLIGHTED = { finished: 12_000, unfinished: 3000 };
const WEB = /^(https?:\/\/|mailto:)/i;
const LETTER = String.raw`[\p{L}\p{N}_@~+$./\\-]`;
/** Brackets count only in pairs, as in `app/(shop)/[id]/page.tsx`. The chat makes a link of it if the file exists. */
const PATH = String.raw`(?:[A-Za-z]:(?=[\\/]))?(?:${LETTER}|\[{1,2}${LETTER}{1,40}\]{1,2}|\(${LETTER}{1,40}\)){1,300}`;
const LINE = String.raw`(?::|#L)(\d+)(?:[:-]L?\d+)?`;
const PLACE_IN_TEXT = new RegExp(String.raw`(?<!${LETTER}|:)(?![\d.]+:)(${PATH})${LINE}`, "gu");
const PLACE_IN_CODE = new RegExp(`^(${PATH})(?:${LINE})?$`, "u");
const PLACE_IN_LINK = new RegExp(`^(?:file://)?((?:[A-Za-z]:)?[^:#]+)(?:${LINE})?$`);

const markdown = new MarkdownIt({ html: false, linkify: true });
markdown.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // or setup.py would be a site in Paraguay
markdown.validateLink = (address) => WEB.test(address) || PLACE_IN_LINK.test(address);
// Models write __init__.py outside backticks too, where Markdown would make it a bold "init".
markdown.inline.ruler.before("emphasis", "underscored_name", (state, silent) => {
  const name = /^__[a-z]+__(?=\.\w)/.exec(state.src.slice(state.pos, state.pos + 40))?.[0];
  if (!name) return false;
  if (!silent) state.pending += name;
  state.pos += name.length;
  return true;
});
markdown.core.ruler.push("task_list", ({ tokens, Token }) => {
  tokens.forEach(({ children, content }, index) => {
    const [item, first, mark] = [tokens[index - 2], children?.[0], /^\[([ xX])\] /.exec(content)];
    if (item?.type !== "list_item_open" || !mark || !first?.content.startsWith(mark[0])) return;
    item.attrSet("class", "task");
    first.content = first.content.slice(mark[0].length);
    children?.unshift(Object.assign(new Token("checkbox", "", 0), { content: mark[1]?.trim() }));
  });
});
const escape = (text: string) => markdown.utils.escapeHtml(text);

type Rule = (token: Token, isInLink: boolean) => string;

const RULES: Record<string, Rule> = {
  text: ({ content }, isInLink) => (isInLink ? escape(content) : withFileLinks(content)),
  code_inline({ content }, isInLink) {
    const [, path, line] = (!isInLink && PLACE_IN_CODE.exec(content)) || [];
    const code = `<code>${escape(content)}</code>`;
    return path && (line || /\w[./]/.test(path)) ? `${fileLink(path, line)}${code}</a>` : code;
  },
  link_open: (token) => link(String(token.attrGet("href"))),
  link_close: () => "</a>",
  image(token, isInLink) {
    const label = escape(token.content || "image");
    return isInLink ? label : `${link(String(token.attrGet("src")))}${label}</a>`;
  },
  checkbox: ({ content }) =>
    `<span class="codicon codicon-${content ? "pass-filled" : "circle-large"}" role="img" aria-label="${content ? "Done" : "To do"}"></span>`,
  fence: codeBlock,
  code_block: codeBlock,
  table_open: () => '<div class="table"><table>',
  table_close: () => "</table></div>",
  th_open: cell,
  td_open: cell,
};

for (const [type, rule] of Object.entries(RULES)) {
  markdown.renderer.rules[type] = (tokens, index, _, env = {}) => {
    const token = tokens[index];
    if (type === "link_open" || type === "link_close") env.isInLink = type === "link_open";
    return token ? rule(token, env.isInLink === true) : "";
  };
}

/** Such a definition changes the links in every block, also in earlier ones. */
export function definesLinks(text: string): boolean {
  return /^ {0,3}\[[^\]\n]+\]:/m.test(text);
}

export function blocksOf(text: string): Block[] {
  const lines = text.split(/(?<=\n|\r(?!\n))/);
  let length = 0;
  const offsets = [0, ...lines.map((line) => (length += line.length))];
  const blocks: Block[] = [];
  let group: Token[] = [];
  const found: Env = {};
  const parsed = markdown.parse(text, found);
  const references = found.references ? JSON.stringify(found.references) : "";
  for (const token of parsed) {
    group.push(token);
    if (token.type === "fence") token.meta = { isFinished: isFinished(token, lines) };
    if (token.level > 0 || token.nesting === 1) continue;
    const tokens = group;
    const [offset = 0, end] = (tokens[0]?.map ?? []).map((line) => offsets[line]);
    blocks.push({
      offset,
      source: text.slice(offset, end) + references,
      html: () => markdown.renderer.render(tokens, markdown.options, {}),
    });
    group = [];
  }
  return blocks;
}

function isFinished(fence: Token, lines: string[]): boolean {
  const end = fence.map?.[1] ?? 0;
  return lines[end - 1]?.includes(fence.markup) ?? false;
}

function link(address: string): string {
  if (WEB.test(address)) return `<a href="${escape(address)}" title="${escape(address)}">`;
  const [, path = "", line] = PLACE_IN_LINK.exec(address) ?? [];
  return fileLink(markdown.normalizeLinkText(path), line);
}

function fileLink(path: string, line = ""): string {
  return `<a data-path="${escape(path)}" data-line="${line}">`;
}

function withFileLinks(text: string): string {
  let [html, done] = ["", 0];
  for (const { 0: whole, 1: path = "", 2: line, index } of text.matchAll(PLACE_IN_TEXT)) {
    html += `${escape(text.slice(done, index))}${fileLink(path, line)}${escape(whole)}</a>`;
    done = index + whole.length;
  }
  return html + escape(text.slice(done));
}

function codeBlock({ info, content, meta }: Token): string {
  const language = info.trim().split(/\s/)[0] ?? "";
  const limit = meta?.isFinished ? MAX_HIGHLIGHTED.finished : MAX_HIGHLIGHTED.unfinished;
  const code = content.replace(/\n$/, "");
  const isHighlighted = code.length <= limit && highlighter.getLanguage(language);
  const html = isHighlighted ? highlighter.highlight(code, { language }).value : withFileLinks(code);
  const buttons = codeButton("copy", "Copy") + codeButton("insert", "Insert at the cursor");
  const heading = `<div class="row"><span class="label">${escape(language)}</span>${buttons}</div>`;
  return `<div class="code">${heading}<pre><code>${html}</code></pre></div>`;
}

function codeButton(action: "copy" | "insert", title: string): string {
  return `<button type="button" class="icon codicon codicon-${action}" data-code="${action}" title="${title}" aria-label="${title}"></button>`;
}

/** The library aligns cells with a style attribute, which the content policy forbids. */
function cell(token: Token): string {
  return `<${token.tag} class="${/right|center/.exec(String(token.attrGet("style")))?.[0] ?? ""}">`;
}
