import { capture } from "./capture.ts";
import { execute, type ProcessEnding } from "./execute.ts";

export interface RunProgramOptions {
  file: string;
  args: string[];
  cwd: string;
  /** The program's whole environment. */
  env: Record<string, string | undefined>;
  stdin?: string;
  /** The most to keep of each stream. Of a longer one, the middle is dropped. */
  maxBytes: number;
  /** Ends the program and every process that it has started. */
  signal: AbortSignal;
}

export type ProgramResult = ProcessEnding & { stdout: string; stderr: string };

/** Runs a program in a process group of its own until it exits, and gives what it wrote. It never rejects. */
export async function runProgram({ maxBytes, ...program }: RunProgramOptions): Promise<ProgramResult> {
  const [stdout, stderr] = [capture(maxBytes), capture(maxBytes)];
  const ending = await execute({ ...program, stdout, stderr });
  return { ...ending, stdout: (await stdout.read()).text, stderr: (await stderr.read()).text };
}
