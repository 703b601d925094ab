/** The webview's entry: lays out the page, and handles messages, links and keys. */

import type { ChatState, ToWebview } from "../chat/messages";
import { Composer } from "./composer";
import { act, element, fill, icon, post } from "./dom";
import { ChangesPanel, connectionView, TodoPanel, welcomeView } from "./panels";
import { Transcript } from "./transcript";

const footer = element("div", "footer");
const transcript = new Transcript(footer);
const [todos, changes, composer] = [new TodoPanel(), new ChangesPanel(), new Composer(transcript)];
/** A screen reader hears a reply once it is whole, and not at every word. */
const announcer = element("div", { className: "visually-hidden", ariaLive: "polite" });
let state: ChatState | undefined;
let shownFooter = "";

document.body.append(transcript.root, todos.root, changes.root, composer.root, announcer);

window.addEventListener("message", ({ data: message }: MessageEvent<ToWebview>) => {
  const wasInRequest = document.activeElement?.closest(".request");
  receive(message);
  showFooter();
  if (wasInRequest && !wasInRequest.isConnected && document.hasFocus()) composer.focus();
});

function receive(message: ToWebview): void {
  switch (message.type) {
    case "clear":
      transcript.clear();
      break;
    case "patches":
      transcript.apply(message.patches);
      break;
    case "state":
      state = message.state;
      todos.show(state.todos);
      composer.show(state);
      break;
    case "changes":
      changes.show(message.files);
      break;
    case "mentions":
      composer.showMentions(message.query, message.found);
      break;
    case "attach":
      composer.attach(message.attachments);
      break;
    case "focus":
      composer.focus();
  }
}

function showFooter(): void {
  if (!state) return;
  const { connection, isBusy } = state;
  const { isEmpty, isWaiting, last } = transcript;
  const finished = !isBusy && last && "text" in last ? last.text : "";
  const announcement = isWaiting ? "The agent is waiting for your answer." : finished;
  if (announcer.textContent !== announcement) announcer.textContent = announcement;
  const shown = JSON.stringify([connection, isBusy, isEmpty, isWaiting]);
  if (shown === shownFooter) return;
  shownFooter = shown;
  const activity = connection.phase === "starting" ? "Starting…" : isBusy && !isWaiting && "Working…";
  fill(
    footer,
    connectionView(connection),
    activity && element("div", "row activity", icon("loading codicon-modifier-spin"), activity),
    connection.phase === "ready" && isEmpty && welcomeView(),
  );
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  const { path, line } = target.closest<HTMLElement>("a[data-path]")?.dataset ?? {};
  if (path) post({ type: "openPath", path, line: Number(line) || undefined });
  if (target.matches(".copy")) {
    post({ type: "copy", text: target.previousElementSibling?.textContent ?? "" });
    target.classList.replace("codicon-copy", "codicon-check");
    setTimeout(() => target.classList.replace("codicon-check", "codicon-copy"), 1000);
  }
});

document.addEventListener("keydown", (event) => {
  const { key, code, target, altKey, ctrlKey, metaKey } = event;
  if (event.isComposing) return;
  if ((ctrlKey || metaKey) && /^[zy]$/i.test(key)) {
    event.stopPropagation(); // VS Code would take it, and undo in the file instead of the message box
  } else if (key === "Escape" && state?.isBusy) {
    act("stop")();
  } else if (key === "Enter" && target instanceof HTMLElement && target.dataset.path) {
    target.click();
  } else if (altKey && !ctrlKey && !event.repeat) {
    // On a Mac, Option changes the letter, and only the key's place is left to go by.
    const letter = /^[a-z]$/i.test(key) ? key.toUpperCase() : code.replace("Key", "");
    const answer = document
      .querySelector(".permission")
      ?.querySelector<HTMLElement>(`[aria-keyshortcuts="Alt+${letter}"]`);
    if (!answer) return;
    event.preventDefault();
    event.stopPropagation();
    answer.click();
  }
});

for (const type of ["focus", "blur"]) {
  window.addEventListener(type, () => post({ type: "focused", hasFocus: type === "focus" }));
}
post({ type: "ready" });
