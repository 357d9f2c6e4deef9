import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Brand } from "../parts/icon.tsx";
import { Notice } from "../parts/states.tsx";

export function SignIn({ rejected, onKey }: { rejected: boolean; onKey(key: string): void }): JSX.Element {
  const [key, setKey] = useState("");
  const box = useRef<HTMLInputElement>(null);
  useEffect(() => box.current?.focus(), []);

  function submit(event: Event): void {
    event.preventDefault();
    onKey(key.trim());
  }

  return (
    <main class="sign-in">
      <form class="card stack" onSubmit={submit}>
        <Brand />
        <h1>Sign in</h1>
        <p class="muted">This server needs a key. It stays in this tab.</p>
        <label>
          <span class="label">API key</span>
          <input
            ref={box}
            type="password"
            autocomplete="off"
            required
            pattern="\s*[!-~]+\s*"
            title="A key has no spaces, and only ASCII characters"
            value={key}
            onInput={(event) => setKey(event.currentTarget.value)}
          />
        </label>
        {rejected && <Notice tone="bad">The server did not accept that key.</Notice>}
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
