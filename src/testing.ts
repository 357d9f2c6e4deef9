export { type ChunkingOptions, type ChunkingResult, checkChunking } from "./testing/check-chunking.ts";
export {
  type Script,
  type ScriptedCall,
  type ScriptedModel,
  type ScriptedReply,
  type ScriptStep,
  scriptedModel,
} from "./testing/scripted-model.ts";
export { type TestConfig, type TestRunOptions, type TestRunResult, testRun } from "./testing/test-run.ts";
