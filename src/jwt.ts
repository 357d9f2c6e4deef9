export { type JwtAuthOptions, jwtAuth } from "./server/jwt.ts";
