export { gitleaksRules } from "./hooks/redact/gitleaks/rules.ts";
