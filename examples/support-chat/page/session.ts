export interface Session {
  user: string;
  role: "user" | "approver";
  token: string;
}

/** Kept for each tab, so that one can be the customer and another the supervisor. */
export const session: Session | null = JSON.parse(sessionStorage.getItem("session") ?? "null");

export const headers = { authorization: `Bearer ${session?.token}` };

export async function signIn(user: string): Promise<void> {
  const response = await fetch("/sign-in", { method: "POST", body: user });
  if (response.ok) sessionStorage.setItem("session", await response.text());
  location.reload();
}

export function signOut(): void {
  sessionStorage.removeItem("session");
  location.assign("/");
}

/** A request to hookline as whoever is signed in. A 404 gives nothing, and any other refusal throws. */
export async function request(path: string, init?: RequestInit): Promise<Response | undefined> {
  const response = await fetch(path, { ...init, headers });
  if (response.status === 401) signOut();
  if (response.status === 404) return undefined;
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const read = async <T>(path: string): Promise<T | undefined> => (await request(path))?.json();

/** What went wrong. The message of a refusal's error is the whole body. */
export function errorOf(error: Error): { message: string; details?: { outcome?: string } } {
  try {
    return JSON.parse(error.message).error ?? error;
  } catch {
    return error;
  }
}

export const explain = (error: Error): string => errorOf(error).message;
