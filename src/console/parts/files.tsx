import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { visible } from "../../client/visible.ts";
import type { FileInfo } from "../../schema/files.ts";
import { bytes } from "../format.ts";
import { useSession } from "../session.ts";
import { Icon } from "./icon.tsx";
import { Problem } from "./states.tsx";

export function FileLabel({ name, size }: { name: string; size: number }): JSX.Element {
  return (
    <>
      <Icon name="file" />
      <span class="clip">{visible(name)}</span>
      <span class="number muted">{bytes(size)}</span>
    </>
  );
}

export function StoredFiles({ files }: { files: readonly FileInfo[] }): JSX.Element {
  const { client } = useSession();
  const [error, setError] = useState<Error>();

  /** A link could not carry the key. The type is dropped, so that no file can open as a page of this origin. */
  async function download({ id, name }: FileInfo): Promise<void> {
    setError(undefined);
    const href = URL.createObjectURL(new Blob([await client.getFile(id)], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: name ?? id }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  return (
    <div class="controls files">
      {files.map((file, i) => (
        <button key={i} type="button" class="file" title="Download" onClick={() => download(file).catch(setError)}>
          <FileLabel name={file.name ?? file.mediaType} size={file.bytes} />
        </button>
      ))}
      <Problem error={error} />
    </div>
  );
}
