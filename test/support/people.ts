const person = (user: string, role: string, tenant = "acme") => [user, { tenant, user, role }];

/** An `auth` in which each key is its user's name. `stranger` is an admin of another tenant, and is called `ann` there. */
export const PEOPLE = {
  apiKeys: Object.fromEntries([
    person("ann", "user"),
    person("bob", "user"),
    person("sam", "approver"),
    person("tom", "approver"),
    person("root", "admin"),
    ["stranger", { tenant: "other", user: "ann", role: "admin" }],
    ["service", "acme"],
  ]),
};
