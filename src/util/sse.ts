/** `event` is `message` unless the frame names one. `id` is the last one that the stream gave, or `""`. */
export type OnFrame = (data: string, event: string, id: string) => void;

export class FrameTooLarge extends Error {
  override readonly name = "FrameTooLarge";
}

const LINE_END = /\r\n?/g;
const DATA = "data: ";
const SPACE = 0x20;
const MAX_BYTES_PER_CHAR = 3;
const STREAMING = { stream: true };
const encoder = new TextEncoder();

/**
 * An incremental parser of server-sent events. Give each read to the function that it returns, which calls `onFrame`
 * for every frame that the read completes. It throws `FrameTooLarge` once a frame, finished or not, outgrows
 * `maxFrameBytes`. Only new text is ever searched, so time is linear however the bytes are cut.
 */
export function sseParser(onFrame: OnFrame, maxFrameBytes = Infinity): (bytes: Uint8Array) => void {
  const decoder = new TextDecoder();
  let partialLine = "";
  let afterCr = false;
  /** How much of the open frame came in earlier reads. */
  let carriedBytes = 0;
  let data: string | undefined;
  /** The frame's further data lines. A string that millions were added to one by one would be slow to read. */
  const moreData: string[] = [];
  let event = "";
  let id = "";

  function readField(line: string): void {
    const colon = line.indexOf(":");
    const value = colon < 0 ? "" : line.slice(colon + (line.charCodeAt(colon + 1) === SPACE ? 2 : 1));
    const nameLength = colon < 0 ? line.length : colon;
    if (nameLength === 4 && line.startsWith("data")) {
      if (data === undefined) data = value;
      else moreData.push(value);
    } else if (nameLength === 5 && line.startsWith("event")) event = value;
    else if (nameLength === 2 && line.startsWith("id") && !value.includes("\0")) id = value;
  }

  function measure(text: string): void {
    carriedBytes += encoder.encode(text).length;
    if (carriedBytes > maxFrameBytes) throw new FrameTooLarge(`a frame is larger than ${maxFrameBytes} bytes`);
  }

  return (bytes) => {
    let text = decoder.decode(bytes, STREAMING);
    if (text === "") return;
    if (afterCr && text[0] === "\n") text = text.slice(1);
    afterCr = text.endsWith("\r");
    if (text.includes("\r")) text = text.replace(LINE_END, "\n");

    let frameStart = 0;
    let from = 0;
    for (let to = text.indexOf("\n"); to >= 0; to = text.indexOf("\n", from)) {
      if (data === undefined && partialLine === "" && text.startsWith(DATA, from)) {
        // Nearly every line is a frame's first data line, which is read here without copying the whole line.
        data = text.slice(from + DATA.length, to);
      } else if (to > from || partialLine !== "") {
        readField(partialLine + text.slice(from, to));
        partialLine = "";
      } else {
        // Counting bytes costs a copy, so it is done only for a frame that could be over the limit.
        if (carriedBytes + (to - frameStart) * MAX_BYTES_PER_CHAR > maxFrameBytes) measure(text.slice(frameStart, to));
        if (moreData.length > 0) data = `${data}\n${moreData.splice(0).join("\n")}`;
        if (data !== undefined) onFrame(data, event || "message", id);
        data = undefined;
        event = "";
        carriedBytes = 0;
        frameStart = to + 1;
      }
      from = to + 1;
    }
    if (frameStart === text.length) return;
    measure(text.slice(frameStart));
    partialLine += text.slice(from);
  };
}
