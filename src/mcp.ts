export { type McpToolsOptions, mcpTools } from "./tools/mcp/mcp-tools.ts";
