import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { visible } from "../../client/visible.ts";
import type { FileInfo } from "../../schema/files.ts";
import { saveFile } from "../download.ts";
import { bytes } from "../format.ts";
import { useSession } from "../session.ts";
import { ErrorNotice, Icon, IconButton } from "./ui.tsx";

/** The files of a message that has not been stored yet. */
export function DraftFiles(props: { files: readonly File[]; onRemove?(index: number): void }): JSX.Element | null {
  const { files, onRemove } = props;
  if (files.length === 0) return null;
  return (
    <div class="controls files">
      {files.map((file, i) => (
        <div key={`${file.name} ${file.size} ${file.lastModified} ${i}`} class="attachment">
          <Preview name={file.name} type={file.type} load={async () => file} />
          <span class="file">
            <FileLabel name={file.name} size={file.size} />
            {onRemove && <IconButton icon="close" label={`Remove ${file.name}`} onClick={() => onRemove(i)} />}
          </span>
        </div>
      ))}
    </div>
  );
}

export function StoredFiles({ files }: { files: readonly FileInfo[] }): JSX.Element {
  const { client } = useSession();
  const [error, setError] = useState<Error>();

  /** Fetches the file, because a plain link could not send the key. */
  async function download({ id, name }: FileInfo): Promise<void> {
    setError(undefined);
    saveFile(name ?? id, [await client.getFile(id)]);
  }

  return (
    <div class="controls files">
      {files.map((file, i) => {
        const name = file.name ?? file.mediaType;
        return (
          <div key={i} class="attachment">
            <Preview name={name} type={file.mediaType} load={() => client.getFile(file.id)} />
            <button type="button" class="file" title="Download" onClick={() => download(file).catch(setError)}>
              <FileLabel name={name} size={file.bytes} />
            </button>
          </div>
        );
      })}
      <ErrorNotice error={error} />
    </div>
  );
}

function FileLabel({ name, size }: { name: string; size: number }): JSX.Element {
  return (
    <>
      <Icon name="file" />
      <span class="clip">{visible(name)}</span>
      <span class="number muted">{bytes(size)}</span>
    </>
  );
}

/** The longer side of a preview, in pixels. */
const PREVIEW_SIZE = 560;

/**
 * An image, loaded once it is scrolled to. It is drawn on a canvas, because an `img` could not send the key, and the
 * page's policy allows it no `blob:` address. What cannot be drawn has no preview.
 */
function Preview({ name, type, load }: { name: string; type: string; load(): Promise<Blob> }): JSX.Element | null {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [isImage, setIsImage] = useState(type.startsWith("image/") && !type.includes("svg"));

  async function draw(target: HTMLCanvasElement): Promise<void> {
    const image = await createImageBitmap(await load());
    const scale = Math.min(1, PREVIEW_SIZE / Math.max(image.width, image.height));
    target.width = Math.ceil(image.width * scale);
    target.height = Math.ceil(image.height * scale);
    const context = target.getContext("2d") as CanvasRenderingContext2D;
    context.imageSmoothingQuality = "high";
    context.drawImage(image, 0, 0, target.width, target.height);
    image.close();
  }

  useEffect(() => {
    const target = canvas.current;
    if (!target) return;
    const observer = new IntersectionObserver((seen) => {
      if (!seen.some(({ isIntersecting }) => isIntersecting)) return;
      observer.disconnect();
      draw(target).catch(() => setIsImage(false));
    });
    observer.observe(target);
    return () => observer.disconnect();
  }, []);

  return isImage ? <canvas ref={canvas} role="img" aria-label={name} /> : null;
}
