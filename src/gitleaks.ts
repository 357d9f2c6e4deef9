export { gitleaksRules } from "./builtins/gitleaks/rules.ts";
