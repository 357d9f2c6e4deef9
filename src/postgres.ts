export { type PostgresStoreOptions, postgresStore } from "./store/postgres/store.ts";
