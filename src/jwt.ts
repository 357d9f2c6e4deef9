export { type JwtAuthOptions, jwtAuth } from "./server/jwt/auth.ts";
