export { type ProgramResult, type RunProgramOptions, runProgram } from "./tools/shell/run-program.ts";
