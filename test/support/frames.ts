/** Parses a whole SSE body strictly: every block is a ping, or exactly an id, an event name and one line of JSON. */
export function parseFrames(text: string) {
  if (text !== "" && !text.endsWith("\n\n")) throw new Error(`the stream ends mid-frame: ${text.slice(-80)}`);
  const blocks = text.split("\n\n").filter((block) => block !== "" && block !== ": ping");
  return blocks.map((block) => {
    const [, id, event, data] = /^id: (\d+)\nevent: (\S+)\ndata: ([^\n]+)$/.exec(block) ?? [];
    if (!data) throw new Error(`not a frame: ${block.slice(0, 200)}`);
    const frame = JSON.parse(data);
    if (frame.type !== event) throw new Error(`event ${event} holds ${frame.type}`);
    return { id: Number(id), frame };
  });
}

/** A finished stream, in the forms that tests ask about. */
export function summarise(response: Response, raw: string) {
  const parsed = parseFrames(raw);
  const frames = parsed.map(({ frame }) => frame);
  const of = (type: string) => frames.filter((frame) => frame.type === type);
  return {
    response,
    raw,
    runId: response.headers.get("x-run-id")!,
    threadId: response.headers.get("x-thread-id")!,
    ids: parsed.map(({ id }) => id),
    frames,
    types: frames.map((frame) => frame.type),
    of,
    text: of("text.delta")
      .map((frame) => frame.text)
      .join(""),
    terminal: frames.at(-1),
  };
}

export async function readStream(response: Response) {
  if (response.status !== 200) throw new Error(`HTTP ${response.status}: ${await response.text()}`);
  return summarise(response, await response.text());
}

/** A stream that is read bit by bit. */
export function openStream(response: Response) {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let raw = "";
  const more = async () => {
    const { done, value = "" } = await reader.read();
    raw += value;
    return !done;
  };
  const soFar = () => summarise(response, raw.slice(0, raw.includes("\n\n") ? raw.lastIndexOf("\n\n") + 2 : 0));
  return {
    runId: response.headers.get("x-run-id")!,
    soFar,
    /** Reads until a frame of this type has come, and gives that frame. */
    async until(type: string) {
      while (!soFar().types.includes(type)) if (!(await more())) throw new Error(`no ${type} in:\n${raw}`);
      return soFar().of(type)[0];
    },
    async rest() {
      while (await more());
      return summarise(response, raw);
    },
  };
}
