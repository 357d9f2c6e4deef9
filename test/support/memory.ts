// A process's memory, as Linux tells it. `maxRSS` is no use, since a process begins with that of its parent.

import { existsSync, readFileSync } from "node:fs";

export const hasProc = existsSync("/proc/self/status");

/** It is 0 for a process that has ended but is yet to be reaped. */
function statusMb(pid: number, field: string): number {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  return Number(new RegExp(`${field}:\\s*(\\d+)`).exec(status)?.[1] ?? 0) / 1024;
}

export const rssMb = (pid: number): number => statusMb(pid, "VmRSS");
export const peakRssMb = (pid: number): number => statusMb(pid, "VmHWM");
