// The conversation of the `turn` job: prose, figures and code, with an address in every other message.

export interface Message {
  role: "user" | "assistant";
  content: string;
}

const SENTENCES = [
  (n: number) => `Order ${n} left the warehouse on Tuesday, and the carrier has not scanned it since.`,
  () => "I have looked through the account, and the last three invoices were all paid on time.",
  (n: number) => `The refund of $${n % 900}.50 should show on the statement within five working days.`,
  () => "If that does not help, sign out, clear the browser's cache and try again in a private window.",
  (n: number) => `The log says \`GET /api/orders/${n}?expand=items\` returned 502 after ${n % 4000} ms.`,
  () => "Could you explain why the password reset link expires so quickly? Our staff work in shifts.",
  (n: number) => `\n\n\`\`\`json\n{ "id": ${n}, "status": "pending", "items": [{ "sku": "A-${n % 97}" }] }\n\`\`\`\n\n`,
  () => "That makes sense, thank you. We would rather keep the old plan until the end of the quarter.",
  (n: number) => `See https://help.example.com/articles/${n} for the steps, which take about ten minutes.`,
];

/** About `bytes` of messages of 1 kB. No two seeds share a message, so nothing is saved by caching across runs. */
export function conversation(seed: number, bytes: number): Message[] {
  let state = seed + 1;
  const random = () => {
    state = (state * 48_271) % 2_147_483_647;
    return state % 1_000_000;
  };
  const address = () => `person${random() % 10}.${seed}@example.com`;

  const messages = Array.from({ length: bytes / 1000 }, (_, i): Message => {
    let content = i % 2 ? "" : `Please copy ${address()} on this. `;
    while (content.length < 960) content += `${SENTENCES[random() % SENTENCES.length]!(random())} `;
    return { role: i % 2 ? "assistant" : "user", content };
  });
  return [...messages, { role: "user", content: `Look up ${address()}` }];
}

export const LOOKUP = {
  description: "Finds a customer by address.",
  /** The mock asks for the question's last word, which `mask()` must have restored by now. */
  run({ address }: { address: string }) {
    if (!address.includes("@")) throw new Error("not an address");
    return { found: true, address, plan: "team", orders: 12 };
  },
};
