import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { NumberedFrame } from "../../client/stream.ts";
import { count } from "../format.ts";
import { Card, Select } from "./layout.tsx";

const PAGE = 50;

/** A page at a time, so the cost of drawing does not grow with the run. */
export function Frames({ frames }: { frames: readonly NumberedFrame[] }): JSX.Element {
  const [{ type, start }, setPlace] = useState({ type: "", start: 0 });
  const types = useMemo(() => [...new Set(frames.map(({ frame }) => frame.type))], [frames.length]);
  const chosen = type ? frames.filter(({ frame }) => frame.type === type) : frames;
  const end = Math.min(start + PAGE, chosen.length);
  const last = Math.floor((chosen.length - 1) / PAGE) * PAGE;
  const turn = (name: string, to: number) => (
    <button type="button" disabled={to < 0 || to > last || to === start} onClick={() => setPlace({ type, start: to })}>
      {name}
    </button>
  );
  return (
    <Card
      title="Frames"
      aside={<Select label="Type" any value={type} options={types} onChange={(type) => setPlace({ type, start: 0 })} />}
    >
      <ol class="frames">
        {chosen.slice(start, end).map((numbered) => (
          <Row key={numbered.id} {...numbered} />
        ))}
      </ol>
      <footer class="spread">
        <span class="muted">
          {end > 0 ? `${count(start + 1)}–${count(end)} of ${count(chosen.length)}` : "None yet"}
        </span>
        {last > 0 && (
          <div class="controls">
            {turn("First", 0)}
            {turn("Previous", start - PAGE)}
            {turn("Next", start + PAGE)}
            {turn("Last", last)}
          </div>
        )}
      </footer>
    </Card>
  );
}

function Row({ id, frame }: NumberedFrame): JSX.Element {
  const [open, setOpen] = useState(false);
  const { type, ...fields } = frame;
  const preview = useMemo(() => JSON.stringify(fields).slice(0, 200), [frame]);
  return (
    <li>
      <details onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>
          <span class="number muted">{id}</span>
          <span data-type={type}>{type}</span>
          <span class="clip muted">{preview}</span>
        </summary>
        {open && <pre>{JSON.stringify(frame, null, 2)}</pre>}
      </details>
    </li>
  );
}
