import { type DynamicToolUIPart, type FileUIPart, getToolName, isToolUIPart, type ToolUIPart } from "ai";
import { request } from "./session.ts";
import type { Message } from "./use-kept-chat.ts";

export function Parts({ message, isLast }: { message: Message; isLast: boolean }) {
  // A later message cancels a run that still waits.
  const isOver = !isLast || !["running", "paused"].includes(message.metadata?.status ?? "");
  return message.parts.map((part, i) => {
    const key = `${part.type} ${i}`;
    if (part.type === "text") return <p key={key}>{part.text}</p>;
    if (part.type === "file") return <Attachment key={key} file={part} />;
    if (isToolUIPart(part)) return <Call key={key} call={part} isOver={isOver} />;
    if (part.type !== "data-hookline-error" || message.metadata?.status === "running") return null;
    return (
      <p key={key} className="note">
        {(part.data as { message: string }).message}
      </p>
    );
  });
}

function Call({ call, isOver }: { call: ToolUIPart | DynamicToolUIPart; isOver: boolean }) {
  const describe = () => {
    if (call.state === "output-available") return String(call.output);
    if (call.state === "output-error") return call.errorText;
    if (call.state === "output-denied") return `Declined. ${call.approval.reason ?? ""}`;
    if (isOver) return "Cancelled.";
    return call.state === "approval-requested" ? `${call.approval.requestReason} Waiting…` : "Working…";
  };
  return (
    <div className="call" data-state={call.state}>
      <b>{getToolName(call)}</b> {describe()}
    </div>
  );
}

/** A stored file needs the token, which a plain link would not send. */
function Attachment({ file: { url, filename = "file" } }: { file: FileUIPart }) {
  async function download() {
    const blob = await (await request(url))?.blob();
    if (!blob) return;
    const href = URL.createObjectURL(blob);
    Object.assign(document.createElement("a"), { href, download: filename }).click();
    URL.revokeObjectURL(href);
  }
  return (
    <button type="button" className="attachment" onClick={download}>
      {filename}
    </button>
  );
}
