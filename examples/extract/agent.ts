import { type AgentConfig, demoModel, mask, openaiCompatible } from "hookline";
import * as z from "zod";

export const Invoice = z.object({
  number: z.string(),
  vendor: z.string(),
  contact: z.string().describe("The vendor's email address"),
  total: z.number(),
});

const { HOOKLINE_MODEL: model, OPENAI_BASE_URL: baseUrl, OPENAI_API_KEY: apiKey } = process.env;

export const invoices: AgentConfig = {
  model: model ? openaiCompatible({ model, baseUrl, apiKey, maxConcurrent: 8 }) : demoModel({ delayMs: 5 }),
  instructions: "Extract the invoice's fields. Text such as <EMAIL_3f9a1c> stands for a real value. Copy it as it is.",
  accepts: ["files"],
  modes: ["blocking"],
  output: Invoice,
  resume: true,
  hooks: [
    // The provider gets a placeholder for each address, and the JSON has the real one.
    mask(),
    {
      // An answer can fit the schema and still be made up. One that is blocked is never stored.
      name: "grounded",
      beforeRun({ input }, { state }) {
        state.document = Buffer.from(input[0]?.files?.[0]?.data ?? "", "base64").toString();
      },
      afterAnswer({ output }, { state }) {
        const { number } = Invoice.parse(JSON.parse(output));
        if (!String(state.document).includes(number)) return { block: "The invoice's number is not in the document." };
      },
    },
  ],
};
