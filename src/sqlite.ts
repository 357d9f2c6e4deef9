export { type SqliteStoreOptions, sqliteStore } from "./store/sqlite/file/store.ts";
