import { type DynamicToolUIPart, type FileUIPart, getToolName, isToolUIPart, type ToolUIPart } from "ai";
import { request } from "./session.ts";
import { callsIn, type LaterCall, type Message } from "./use-kept-chat.ts";

interface Props {
  message: Message;
  isLast: boolean;
  /** The runs of the calls whose outcomes the chat shows. */
  decided: ReadonlySet<string>;
}

export function Parts({ message, isLast, decided }: Props) {
  // A later message cancels a run that still waits.
  const isOver = !isLast || !["running", "paused"].includes(message.metadata?.status ?? "");
  const later = [...callsIn([message], "pending"), ...callsIn([message], "outcome")];
  return message.parts.map((part, i) => {
    const key = `${part.type} ${i}`;
    if (part.type === "text") return <p key={key}>{part.text}</p>;
    if (part.type === "file") return <Attachment key={key} file={part} />;
    if (isToolUIPart(part)) {
      const known = later.find(({ toolCallId }) => toolCallId === part.toolCallId);
      const hasMoved = known && !known.status && decided.has(known.runId);
      return hasMoved ? null : <Call key={key} call={part} isOver={isOver} later={known} />;
    }
    if (part.type !== "data-hookline-error" || message.metadata?.status === "running") return null;
    return (
      <p key={key} className="note">
        {(part.data as { message: string }).message}
      </p>
    );
  });
}

function Call({ call, isOver, later }: { call: ToolUIPart | DynamicToolUIPart; isOver: boolean; later?: LaterCall }) {
  const isPending = later && !later.status;
  const describe = () => {
    if (isPending) return "A supervisor will decide. You can go on writing.";
    if (call.state === "output-available") return String(call.output);
    if (call.state === "output-error") return `${later?.status === "denied" ? "Declined. " : ""}${call.errorText}`;
    if (call.state === "output-denied") return `Declined. ${call.approval.reason ?? ""}`;
    if (isOver) return "Cancelled.";
    return call.state === "approval-requested" ? `${call.approval.requestReason} Waiting…` : "Working…";
  };
  return (
    <div className="call" data-state={isPending ? "approval-requested" : call.state}>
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
