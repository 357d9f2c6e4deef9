export { gitleaksRules } from "./builtins/redact/gitleaks/rules.ts";
